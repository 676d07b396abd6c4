"""Results with known numbers, made without training."""

from clbench.core.results import RunResult, TaskCost, Traits
from clbench.storage.runs import RunFolder
from helpers import planned_jobs

MATRIX = [[80], [85, 70], [78, 60, 90]]


def result(method="wsn", seed=0, accuracy=MATRIX, **fields):
    usual = {
        "dataset": "digits",
        "protocol": "paper",
        "backbone": "mlp",
        "fingerprint": "f" * 16,
        "settings": fields.get("overrides", {}),
        "traits": Traits(independent=method == "independent"),
        "per_task": [TaskCost(seconds=4, state_mb=1.5)] * len(accuracy),
        "train_seconds": 12.0,
        "state_mb": 1.5,
        "peak_ram_mb": 400.0,
        "hardware": "a CPU",
        "threads": 1,
        "versions": {},
    }
    matrices = {"accuracy": accuracy, "validation_accuracy": accuracy}
    return RunResult(method=method, seed=seed, tasks=len(accuracy), **matrices, **usual | fields)


def seeds(method, accs, first_seed=0, **fields):
    """One two-task run for each of `accs`, with that ACC and a BWT of 0."""
    return [
        result(method, seed, [[acc], [acc, acc]], **fields)
        for seed, acc in enumerate(accs, first_seed)
    ]


def ablated(h, accs, **fields):
    return seeds("leaf", accs, overrides={"h": h}, **fields)


def stored(out, results):
    for run in results:
        RunFolder.of(out, run).finish(run)
    return out


def pretend(out, gain=0, changes=None, **options):
    """Store made-up results where `run` would. Each task is learned to 70 + seed, then gains."""
    for job in planned_jobs(**{"dataset": "cifar100", "seeds": 3} | options):
        fields = job.spec.model_dump(exclude={"tasks"}) | {"fingerprint": "f" * 16}
        learned = 70 + job.spec.seed
        matrix = [[learned + gain] * task + [learned] for task in range(job.spec.tasks)]
        stored(out, [result(accuracy=matrix, settings=job.settings, **fields | (changes or {}))])
