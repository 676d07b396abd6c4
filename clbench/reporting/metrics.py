"""The quantities that a report shows, and how one run yields each.

R[i][j] is the accuracy on task j after task i. A metric is None where it is undefined.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from clbench.core.identity import Chosen, chosen_tasks
from clbench.core.names import match
from clbench.core.results import Matrix, RunResult


@dataclass(frozen=True)
class Metric:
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
    Metric("acc", "ACC", "mean test accuracy after the last task"),
    Metric("pooled_acc", "Pooled", "the accuracy on all test images after the last task"),
    Metric("incremental_acc", "AIA", "average incremental accuracy: Pooled, averaged over tasks"),
    Metric("masked_acc", "Masked", "ACC with the classes of an image's other tasks shut out"),
    Metric(
        "bwt_tc", "BWT_tc", "the chosen task's gain, averaged over later tasks", of_chosen_task=True
    ),
    Metric("final_gain", "Gain_tc", "the chosen task's gain at the end", of_chosen_task=True),
    Metric("chosen_task_acc", "ACC_tc", "the chosen task's final accuracy", of_chosen_task=True),
    Metric("bwt", "BWT", "the gain at the end, averaged over all tasks but the last"),
    Metric("forgetting", "Forgetting", "mean fall from a task's best", lower_is_better=True),
    Metric("fwt", "FWT", "a new task's accuracy, less that of a network trained on it alone"),
)
COSTS = (
    Metric("train_seconds", "Time", "training time, revisits included", "s"),
    Metric("first_gpu_mb", "GPU, task 0", "GPU memory after the first task", "MiB"),
    Metric("peak_gpu_mb", "GPU", "peak GPU memory", "MiB"),
    Metric("peak_ram_mb", "RAM", "peak RAM", "MiB"),
    Metric("state_mb", "State", "what the method stores between tasks", "MiB"),
)
METRICS = {metric.key: metric for metric in SCORES + COSTS}


def select(keys: str | Iterable[str]) -> list[Metric]:
    chosen: list[Metric] = []
    for name in keys.split(",") if isinstance(keys, str) else keys:
        key = match("metric", name, [*METRICS, "all"])
        chosen += METRICS.values() if key == "all" else [METRICS[key]]
    return list(dict.fromkeys(chosen))


def measure_run(run: RunResult, chosen: Chosen, alone: RunResult | None) -> dict[str, float | None]:
    """Every metric of `run`. `alone` is the same seed with a new network for each task."""
    rows, tasks = run.accuracy, [task for task in chosen_tasks(chosen) if task < run.tasks]
    followed = [task for task in tasks if task < run.tasks - 1]  # the last can gain nothing
    return {
        "acc": acc(rows),
        "pooled_acc": pooled(rows[-1], run.test_sizes),
        "incremental_acc": _mean(pooled(row, run.test_sizes) for row in rows),
        "masked_acc": acc(run.masked_accuracy) if run.masked_accuracy else None,
        "bwt_tc": _mean(bwt_tc(rows, task) for task in followed),
        "final_gain": _mean(final_gain(rows, task) for task in followed),
        "chosen_task_acc": _mean(rows[-1][task] for task in tasks),
        "bwt": bwt(rows),
        "forgetting": forgetting(rows),
        "fwt": forward_transfer(rows, alone.accuracy) if alone else None,
        "train_seconds": run.train_seconds,
        "first_gpu_mb": run.per_task[0].gpu_mb if run.per_task else None,
        "peak_gpu_mb": run.peak_gpu_mb,
        "peak_ram_mb": run.peak_ram_mb,
        "state_mb": run.state_mb,
    }


def acc(rows: Matrix) -> float | None:
    """The mean accuracy after the last task."""
    return _mean(rows[-1])


def pooled(row: Sequence[float | None], test_sizes: Sequence[int]) -> float | None:
    """The accuracy on the test images of a row's tasks together, so a larger task weighs more."""
    scores = [score for score in row if score is not None]
    if not test_sizes or len(scores) < len(row):
        return None
    return fmean(scores, test_sizes[: len(row)])


def bwt_tc(rows: Matrix, chosen: int) -> float | None:
    """The chosen task's gain, averaged over every later task (Wong et al., equation 13)."""
    return _mean(_gain(row[chosen], rows[chosen][chosen]) for row in rows[chosen + 1 :])


def final_gain(rows: Matrix, chosen: int) -> float | None:
    """The chosen task's gain after the last task."""
    return _gain(rows[-1][chosen], rows[chosen][chosen]) if chosen < len(rows) - 1 else None


def bwt(rows: Matrix) -> float | None:
    """The final gain, averaged over all tasks but the last."""
    return _mean(final_gain(rows, task) for task in range(len(rows) - 1))


def forgetting(rows: Matrix) -> float | None:
    """The fall from a task's best accuracy to its last, averaged over all tasks but the last."""

    def fall(task: int) -> float | None:
        earlier = [value for row in rows[task:-1] if (value := row[task]) is not None]
        return _gain(max(earlier, default=None), rows[-1][task])

    return _mean(map(fall, range(len(rows) - 1)))


def forward_transfer(rows: Matrix, alone: Matrix) -> float | None:
    """The mean of R[j][j] less the same for `alone`, over every task but the first."""
    return _mean(_gain(rows[task][task], alone[task][task]) for task in range(1, len(rows)))


def _gain(after: float | None, before: float | None) -> float | None:
    return None if after is None or before is None else after - before


def _mean(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None
