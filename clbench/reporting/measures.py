"""The quantities that a report shows, and how one run yields each."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from clbench import metrics
from clbench.errors import unknown
from clbench.spec import Matrix, RunResult


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    meaning: str
    unit: str = "%"
    lower_is_better: bool = False
    of_chosen_task: bool = False

    def text(self, value: float) -> str:
        if self.unit == "%":
            return f"{value:z.2f}"
        if self.unit == "MiB":
            return f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f} MiB"
        unit, size = ("h", 3600) if value >= 7200 else ("min", 60) if value >= 120 else ("s", 1)
        return f"{value / size:.1f} {unit}"


SCORES = (
    Measure("acc", "ACC", "mean test accuracy after the last task"),
    Measure(
        "bwt_tc", "BWT_tc", "the chosen task's gain, averaged over later tasks", of_chosen_task=True
    ),
    Measure("final_gain", "Gain_tc", "the chosen task's gain at the end", of_chosen_task=True),
    Measure("chosen_task_acc", "ACC_tc", "the chosen task's final accuracy", of_chosen_task=True),
    Measure("bwt", "BWT", "the gain at the end, averaged over all tasks but the last"),
    Measure("forgetting", "Forgetting", "mean fall from a task's best", lower_is_better=True),
    Measure("fwt", "FWT", "a new task's accuracy, less that of a network trained on it alone"),
)
COSTS = (
    Measure("train_seconds", "Time", "training time, revisits included", "s"),
    Measure("first_gpu_mb", "GPU, task 0", "GPU memory after the first task", "MiB"),
    Measure("peak_gpu_mb", "GPU", "peak GPU memory", "MiB"),
    Measure("peak_ram_mb", "RAM", "peak RAM", "MiB"),
    Measure("state_mb", "State", "what the method stores between tasks", "MiB"),
)
MEASURES = {measure.key: measure for measure in SCORES + COSTS}


def select(keys: str | Iterable[str]) -> list[Measure]:
    chosen: list[Measure] = []
    for name in keys.split(",") if isinstance(keys, str) else keys:
        key = name.strip().lower()
        if key != "all" and key not in MEASURES:
            raise unknown("metric", key, [*MEASURES, "all"])
        chosen += MEASURES.values() if key == "all" else [MEASURES[key]]
    return list(dict.fromkeys(chosen))


def measure_run(run: RunResult, chosen: int, alone: RunResult | None) -> dict[str, float | None]:
    """Every measure of `run`. `alone` is the same seed with a new network for each task."""
    rows = run.accuracy
    return {
        "acc": metrics.acc(rows),
        "bwt_tc": metrics.bwt_tc(rows, chosen),
        "final_gain": metrics.final_gain(rows, chosen),
        "chosen_task_acc": rows[-1][chosen] if chosen < run.tasks else None,
        "bwt": metrics.bwt(rows),
        "forgetting": metrics.forgetting(rows),
        "fwt": forward_transfer(rows, alone.accuracy) if alone else None,
        "train_seconds": run.train_seconds,
        "first_gpu_mb": run.per_task[0].gpu_mb if run.per_task else None,
        "peak_gpu_mb": run.peak_gpu_mb,
        "peak_ram_mb": run.peak_ram_mb,
        "state_mb": run.state_mb,
    }


def forward_transfer(rows: Matrix, alone: Matrix) -> float | None:
    """The mean of R[j][j] less the same for `alone`, over every task but the first."""
    pairs = [(ours[-1], theirs[-1]) for ours, theirs in zip(rows[1:], alone[1:], strict=True)]
    gains = [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
    return fmean(gains) if gains and len(gains) == len(pairs) else None
