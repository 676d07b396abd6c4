from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import clbench
import toys
from clbench import Training, UsageError, option
from clbench.kit import fit

WHOLE = {"batch_size": 48, "schedule": "constant", "keep": "last", "lr": 0.05}


@pytest.mark.parametrize("carried", [False, True])
@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"optimizer": "sgd", "momentum": 0.9}, torch.optim.SGD),
        ({"optimizer": "adamw", "weight_decay": 0.3}, torch.optim.AdamW),
    ],
)
def test_training_is_that_of_a_plain_loop(options, kind, carried):
    net = toys.in_scenario("domain")().double()
    plain, optimizer = deepcopy(net), None
    for task in map(toys.task, range(2)):
        fit(net, task, Training(epochs=3, carry_optimizer=carried, **WHOLE | options))
        if not (carried and optimizer):
            own = {key: value for key, value in options.items() if key != "optimizer"}
            optimizer = kind(plain.parameters(), lr=0.05, **own)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(plain.forward(task.train.x, 0), task.train.y).backward()
            optimizer.step()
    assert_close(net.state_dict(), plain.state_dict())


def test_the_rate_falls_after_each_milestone():
    options = Training(epochs=5, lr=1e-3, schedule="milestones", milestones="1,3", lr_divisor=10)
    with toys.reports() as seen:
        fit(toys.network(), toys.task(0), options)
    rates = [report["lr"] for report in toys.of_kind(seen, "epoch")]
    assert rates == pytest.approx([1e-3, 1e-4, 1e-4, 1e-5, 1e-5])


def test_the_quarter_cosine_starts_an_epoch_late():
    with toys.reports() as seen:
        fit(toys.network(), toys.task(0), Training(epochs=4, lr=1e-3, schedule="quarter_cosine"))
    rates = [report["lr"] for report in toys.of_kind(seen, "epoch")]
    assert rates == pytest.approx([1e-3, 1e-3, 0.86863e-3, 0.50904e-3], rel=1e-4)


@pytest.mark.parametrize("steps", [1, 3, 7])
def test_a_count_of_steps_replaces_the_epochs(steps):
    taken = []
    options = Training(steps=steps, epochs=1, batch_size=16)
    fit(toys.network(), toys.task(0), options, after_step=lambda: taken.append(1))
    assert len(taken) == steps


def test_a_methods_own_option_called_steps_is_not_the_loops():
    class Own(Training):
        steps: int = option(1, "Steps of the inner loop.")

    class Unclear(Training):
        steps: int = 1

    taken = []
    fit(
        toys.network(),
        toys.task(0),
        Own(epochs=2, batch_size=16),
        after_step=lambda: taken.append(1),
    )
    assert len(taken) == 6
    with pytest.raises(UsageError, match="Unclear declares `steps`"):
        fit(toys.network(), toys.task(0), Unclear())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"momentum": 0.9}, "needs optimizer=sgd"),
        ({"milestones": [2, 4]}, "go together"),
        ({"data.validation": 0, "keep": "best"}, "need validation data"),
    ],
)
def test_a_setting_that_training_would_ignore_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        clbench.show("finetune", set=settings)
