"""The output folder: one folder a run, holding its result or its unfinished work."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from clbench.errors import DamagedFile
from clbench.files import require_format, safe_name, write_text
from clbench.spec import RESULT_FORMAT, Record, RunResult, RunSpec

TRIALS = "tuning"  # an output folder within the output folder, which no leaderboard reads


class Ticket(Record):
    """A place in a Slurm job array. It is known before the job has an id."""

    array: str  # the job name, which is unique
    index: int


class Unfinished(Record):
    """`unfinished.json`: a run that was asked for and has no result yet."""

    format: int = RESULT_FORMAT
    spec: RunSpec
    error: str | None = None  # why its last attempt failed
    command: str | None = None  # the local command that last took it on
    ticket: Ticket | None = None  # its last Slurm job


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, out: Path, spec: RunSpec) -> "RunFolder":
        group = f"{safe_name(spec.method)}-{spec.group[:12]}"
        return cls(
            out / "runs" / safe_name(spec.dataset) / spec.protocol / group / f"seed{spec.seed}"
        )

    @property
    def out(self) -> Path:
        return self.path.parents[4]

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def unfinished(self) -> Path:
        return self.path / "unfinished.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def error_log(self) -> Path:
        return self.path / "error.log"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def slurm_log(self, ticket: Ticket) -> Path:
        return self.out / "slurm" / ticket.array / f"{ticket.index}.log"

    def mark(self, spec: RunSpec) -> Unfinished:
        """What is known of the run's last attempt. A damaged mark holds no work to save."""
        try:
            return read_unfinished(self.unfinished)
        except (FileNotFoundError, DamagedFile):
            return Unfinished(spec=spec)

    def mark_unfinished(self, spec: RunSpec, error: str | None = None, **changes: object) -> None:
        mark = self.mark(spec).model_copy(update={"spec": spec, "error": error, **changes})
        write_text(self.unfinished, mark.model_dump_json(indent=1))

    def result_of(self, spec: RunSpec) -> RunResult | None:
        """Raises DamagedFile if what is there is not the result of `spec`."""
        if not self.result.exists():
            return None
        if (found := read_result(self.result)).identity != spec.identity:
            raise DamagedFile(f"{self.result} belongs to another run: {found.label}.")
        return found

    def finish(self, result: RunResult) -> None:
        fields = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in _ordered(result))
        write_text(self.result, "{\n" + ",\n".join(fields) + "\n}\n")
        self.tidy()

    def tidy(self) -> None:
        """Drop what only an unfinished run needs."""
        # The mark goes last, so that it shows when a kill cut this short.
        for path in (
            *self.path.glob(".*.partial"),
            *self.path.glob(".tmp*"),  # safetensors' own scratch files
            self.checkpoint,
            self.error_log,
            self.unfinished,
        ):
            path.unlink(missing_ok=True)


def _ordered(result: RunResult) -> list[tuple[str, object]]:
    """The format first and the long lists last, for a person who opens the file."""
    rank = {"format": -1, "per_task": 1, "events": 1, "curves": 1}
    return sorted(result.model_dump(mode="json").items(), key=lambda item: rank.get(item[0], 0))


def result_files(out: Path) -> list[Path]:
    return sorted((out / "runs").rglob("result.json"))


def unfinished_files(out: Path) -> list[Path]:
    marks = (out / "runs").rglob("unfinished.json")
    return sorted(path for path in marks if not RunFolder(path.parent).result.exists())


def read_result(path: Path) -> RunResult:
    """Raises DamagedFile, or UsageError for a file of a newer format."""
    return _read(path, RunResult)


def read_unfinished(path: Path) -> Unfinished:
    return _read(path, Unfinished)


RecordT = TypeVar("RecordT", bound=Record)


def _read(path: Path, schema: type[RecordT]) -> RecordT:
    try:
        fields = json.loads(path.read_bytes())
        require_format(
            path, fields.get("format") if isinstance(fields, dict) else None, RESULT_FORMAT
        )
        return schema.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = " ".join([*map(str, problem["loc"]), problem["msg"].lower()])
        raise DamagedFile(f"{path} is damaged: {reason}.") from None
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
