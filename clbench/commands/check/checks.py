"""The checks. Each returns the fault that it found, or None."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch

from clbench.api.method import Method
from clbench.commands.check import digests
from clbench.commands.check.digests import difference
from clbench.commands.check.patterns import CLASSES
from clbench.commands.check.trial import Trial, trained
from clbench.engine.task_loop import Run

LEAST_ACCURACY = 65


class NotApplicable(Exception):
    """The method makes no claim that this check could test."""


def learns(trial: Trial) -> str | None:
    run = trained(trial.variant(short=False, tasks=2))
    rows = run.history.accuracy
    for task_id in range(run.learned):
        accuracy = rows[-1 if run.method.traits.joint else task_id][task_id] or 0
        if accuracy < LEAST_ACCURACY:
            return (
                f"It scores {accuracy:.0f}% on task {task_id}, just after learning it."
                f" Chance is {100 / CLASSES:.0f}%, and {LEAST_ACCURACY}% is needed."
            )
    return None


def follows_the_seed(trial: Trial) -> str | None:
    runs = [Run(trial.variant(seed=seed, tasks=1)) for seed in (0, 1)]
    first, second = (list(run.method.network.weights.values()) for run in runs)
    if all(map(torch.equal, first, second)) and any(weight.any() for weight in first):
        return "Seeds 0 and 1 start from the same weights."
    runs[1].advance()
    if name := difference(trial.after_testing[-1], digests.of_everything(trained(trial.variant()))):
        return f"A second run of seed 0 differs in {name}."
    return None


def survives_a_restart(trial: Trial) -> str | None:
    method = trial.reference.method
    given = {*vars(Method(method.options, method.network)), "learn", "learn_jointly"}
    unsaved = ", ".join(f"self.{name}" for name in vars(method) if name not in given)
    if trial.restart_fault and unsaved:
        return f"{trial.restart_fault}\nThese are not saved: {unsaved}."
    return trial.restart_fault


def predicts_purely(trial: Trial) -> str | None:
    run, expected = trial.reference, trial.after_testing[-1]
    logits = set(map(digests.logits_name, range(run.learned)))
    for before, after in zip(trial.after_learning, trial.after_testing, strict=True):
        # The harness gathers statistics between the two, and takes logits only after testing.
        names = [n for n in before | after if n not in logits and "['statistics." not in n]
        if name := next((n for n in names if before.get(n) != after.get(n)), None):
            return f"Predicting changed {name}."
    for task_id in reversed(range(run.learned)):
        again = digests.of_logits(run, task_id) | digests.of_state(run)
        if name := difference(expected, expected | again):
            return f"Predicting the tasks again, last first, changed {name}."
    return None


def ignores_test_data(trial: Trial) -> str | None:
    def final_state(other_tests: bool) -> digests.Digests:
        return digests.of_state(trained(trial.variant({"data.other_tests": other_tests})))

    other = final_state(other_tests=True)
    if not difference(trial.after_learning[-1], other):
        return None
    # The reference run was probed as well as tested, so only a like run can convict.
    same = final_state(other_tests=False)
    if not (name := difference(same, other)):
        return None
    if difference(same, final_state(other_tests=False)):
        raise NotApplicable("It needs runs that repeat.")
    return f"Other test images and labels changed {name}."


def never_forgets(trial: Trial) -> str | None:
    traits, spec = trial.reference.method.traits, trial.job.spec
    if not traits.forget_free:
        raise NotApplicable("It does not declare Traits(forget_free=True).")
    if spec.scenario != "task":
        raise NotApplicable("Outside the task scenario, an old task has no logits of its own.")
    chosen = trial.reference.method.chosen_tasks if traits.uses_chosen_task else ()
    for later, (before, after) in enumerate(pairwise(trial.after_testing), 1):
        for task_id in range(later):
            name = digests.logits_name(task_id)
            if task_id not in chosen and before[name] != after[name]:
                return f"Learning task {later} changed {name}."
    return None


def takes_uneven_tasks(trial: Trial) -> str | None:
    """Scoring refuses logits of a wrong shape."""
    scenario = trial.job.spec.scenario
    options: dict[str, object] = {"data.lone_image": True, "data.unequal": scenario != "domain"}
    trained(trial.variant(options | ({"backbone.norm": "batch"} if scenario == "task" else {})))
    return None


def needs_no_hint_of_the_task(trial: Trial) -> str | None:
    run = trial.reference
    by_task = [digests.images_of(run, task_id) for task_id in range(run.learned)]
    images = torch.cat(by_task)
    order = torch.randperm(len(images))
    mixed = run.model.predict(images[order])[order.argsort()]
    for way, batches in (("in a batch of their own task", by_task), ("alone", images.split(1))):
        logits = torch.cat([run.model.predict(batch) for batch in batches])
        if not torch.allclose(logits, mixed, rtol=1e-3, atol=1e-4):
            return f"Images get other logits {way} than among those of all tasks."
    return None


class Check(NamedTuple):
    statement: str
    find_fault: Callable[[Trial], str | None]
    advice: str


CHECKS = (
    Check(
        "It learns an easy task.",
        learns,
        "Train the task's head, and give `predict` the weights that `learn` trained."
        " If it only learns slowly, raise its default lr, or try one with --set lr=0.01.",
    ),
    Check(
        "The seed decides the result.",
        follows_the_seed,
        "Draw from the global generators of torch, numpy or random, and never seed them."
        " Keep nothing in class attributes or globals.",
    ),
    Check(
        "Saved and loaded in a new process, it goes on the same.",
        survives_a_restart,
        "Keep all that `learn` leaves behind in `self.state`, as tensors and JSON values,"
        " and read it from there each time: loading replaces `self.state`.",
    ),
    Check(
        "`predict` changes nothing, in any order of tasks.",
        predicts_purely,
        "Give a task's weights to `network.forward(x, task_id, weights)`."
        " In `predict`, assign nothing, draw no random numbers and leave dropout off.",
    ),
    Check(
        "Test data changes no weight.",
        ignores_test_data,
        "Learn from `task.train` and `task.validation` alone. Keep nothing that `predict` sees.",
    ),
    Check(
        "If forget-free, old tasks' logits stay bit-identical.",
        never_forgets,
        "Freeze all that old tasks use, biases and norm layers too (`kit.unprotected` lists what"
        " is free), and use no weight decay. Or drop `forget_free` from its traits.",
    ),
    Check(
        "It takes unequal class counts, and a last batch of one image.",
        takes_uneven_tasks,
        "Take the class count from `len(task.classes)`. Take batches from `fit`, `Split.batches`"
        " or `Split.training_batches`, which join a lone last image to the batch before it.",
    ),
)
WITHOUT_TASK_ID = Check(
    "Nothing tells it the task of a test image.",
    needs_no_hint_of_the_task,
    "Predict each image from that image alone: use no statistic or vote of its batch, and no count"
    " of calls.",
)
