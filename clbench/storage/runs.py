"""The output folder: one folder a run, holding its result or its unfinished work."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from pydantic import AwareDatetime, Field, ValidationError

from clbench.core.errors import DamagedFile, UsageError, log
from clbench.core.files import require_format, safe_name, write_text
from clbench.core.identity import Record, RunSpec
from clbench.core.results import RESULT_FORMAT, RunResult

TRIALS = "tuning"  # an output folder within the output folder, which no leaderboard reads
SOURCES = "sources"  # the code of the plugins behind the runs, by its hash


class ArrayTask(Record):
    """A place in a Slurm job array. It is known before the job has an id."""

    array: str  # the job name, which is unique
    index: int


class Unfinished(Record):
    """`unfinished.json`: a run that was asked for and has no result yet."""

    format: int = RESULT_FORMAT
    spec: RunSpec
    started_at: AwareDatetime | None = None  # when its last attempt began
    error: str | None = None  # why its last attempt failed
    command: str | None = None  # the local command that last took it on
    array_task: ArrayTask | None = Field(None, alias="ticket")  # its last Slurm job


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.result, self.unfinished = path / "result.json", path / "unfinished.json"
        self.checkpoint, self.model = path / "checkpoint.safetensors", path / "model.safetensors"
        self.error_log, self.tensorboard = path / "error.log", path / "tensorboard"

    @classmethod
    def of(cls, out: Path, spec: RunSpec) -> "RunFolder":
        group = f"{safe_name(spec.method)}-{spec.group[:12]}"
        return cls(
            out / "runs" / safe_name(spec.dataset) / spec.protocol / group / f"seed{spec.seed}"
        )

    @property
    def out(self) -> Path:
        return self.path.parents[4]

    def slurm_log(self, array_task: ArrayTask) -> Path:
        return self.out / "slurm" / array_task.array / f"{array_task.index}.log"

    def mark(self, spec: RunSpec) -> Unfinished:
        """What is known of the run's last attempt. A damaged mark holds no work to save."""
        try:
            return read_unfinished(self.unfinished)
        except (FileNotFoundError, DamagedFile):
            return Unfinished(spec=spec)

    def mark_unfinished(self, spec: RunSpec, error: str | None = None, **changes: object) -> None:
        mark = self.mark(spec).model_copy(update={"spec": spec, "error": error, **changes})
        write_text(self.unfinished, mark.model_dump_json(indent=1, by_alias=True))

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
        scratch = *self.path.glob(".*.partial"), *self.path.glob(".tmp*")  # ours, and safetensors'
        # The mark goes last, so that it shows when a kill cut this short.
        for path in (*scratch, self.checkpoint, self.error_log, self.unfinished):
            path.unlink(missing_ok=True)

    def delete(self) -> None:
        """Delete the run. A file that clbench did not write stays, and so do its folders."""
        self.tidy()
        for path in (self.model, self.result, *self.tensorboard.glob("events.out.tfevents.*")):
            path.unlink(missing_ok=True)
        within = takewhile(lambda folder: folder.name != "runs", self.path.parents)
        for folder in (self.tensorboard, self.path, *within):
            with suppress(OSError):
                folder.rmdir()


def keep_sources(out: Path, spec: RunSpec, texts: Mapping[str, str]) -> None:
    for place, text in texts.items():
        if not (path := out / SOURCES / str(spec.source_hash) / place).exists():
            write_text(path, text)


def _ordered(result: RunResult) -> list[tuple[str, object]]:
    """The format first and the long lists last, for a person who opens the file."""
    rank = {"format": -1, "per_task": 1, "events": 1, "curves": 1}
    return sorted(result.model_dump(mode="json").items(), key=lambda item: rank.get(item[0], 0))


def read_folder(out: Path) -> tuple[list[RunResult], list[Unfinished]]:
    """An output folder's finished runs, and its others."""
    runs = [run for _, run in stored_runs(out)]
    results = [run for run in runs if isinstance(run, RunResult)]
    return results, [run for run in runs if isinstance(run, Unfinished)]


def stored_runs(out: Path) -> Iterator[tuple[RunFolder, RunResult | Unfinished]]:
    """A file that cannot be read is named."""
    for path in sorted({file.parent for file in (out / "runs").rglob("*.json")}):
        folder = RunFolder(path)
        try:
            with suppress(FileNotFoundError):  # a result can take the mark's place at any time
                if not folder.result.exists():
                    yield folder, read_unfinished(folder.unfinished)
                    continue
            if folder.result.exists():
                yield folder, read_result(folder.result)
        except (UsageError, OSError) as problem:
            log.warning("Skipped: %s", problem)


def read_result(path: Path) -> RunResult:
    """Raises DamagedFile, or UsageError for a file of a newer format."""
    result = _read(path, RunResult)
    if "independent" in result.traits.model_fields_set:
        return result
    # The first results of format 1 lack this trait, which then went by the method's name.
    traits = result.traits.model_copy(update={"independent": result.method == "independent"})
    return result.model_copy(update={"traits": traits})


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
