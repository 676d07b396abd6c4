import math
from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench import RunError, Split, Training
from clbench.kit import Score, evaluate, fit
from clbench.kit.loop import Schedule


def rates(accuracies, **options):
    schedule, used = Schedule(Training(epochs=len(accuracies), **options)), []
    while not schedule.finished:
        used.append(schedule.lr)
        schedule.step(Score(0.0, accuracies[len(used) - 1]))
    return used, schedule.kept_epoch


def test_the_cosine_falls_from_the_rate_towards_zero():
    used, kept = rates([1, 3, 3, 2], lr=1)
    assert used == pytest.approx([1, (1 + math.sqrt(0.5)) / 2, 0.5, (1 - math.sqrt(0.5)) / 2])
    assert kept == 2
    assert rates([1, 3, 3, 2], keep="last")[1] == 4


@pytest.mark.parametrize(("tie_break", "kept"), [("earlier", 2), ("loss", 3)])
def test_a_tie_in_accuracy_goes_as_asked(tie_break, kept):
    schedule = Schedule(Training(epochs=5, tie_break=tie_break))
    for loss, accuracy in [(0.9, 50), (0.7, 100), (0.2, 100), (0.3, 100), (0.1, 50)]:
        schedule.step(Score(loss, accuracy))
    assert schedule.kept_epoch == kept


def test_a_plateau_divides_the_rate_and_stops_below_the_floor():
    plateau = {"schedule": "plateau", "lr": 8, "patience": 2, "min_lr": 3}
    accuracies = [1, 1, 2, 2, 2, 3] + [0] * 20
    assert rates(accuracies, **plateau) == ([8, 8, 8, 8, 8, 4, 4, 4], 6)
    assert rates(accuracies, **plateau, train_at_min_lr=True)[0] == [8] * 5 + [4] * 3 + [3] * 2


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_fit_equals_a_plain_loop(optimizer):
    network, task = toys.network().double(), toys.task(0)
    plain = deepcopy(network)
    shared = {"lr": 0.01, "weight_decay": 0.1}
    options = Training(
        epochs=3, batch_size=20, optimizer=optimizer, schedule="constant", keep="last", **shared
    )
    torch.manual_seed(1)
    fit(network, task, options.model_copy(update={"train_norm": True}))

    torch.manual_seed(1)
    step = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer](
        plain.parameters(), **shared
    )
    for _ in range(3):
        for batch in torch.randperm(48).split(20):
            step.zero_grad()
            F.cross_entropy(plain(task.train.x[batch], 0), task.train.y[batch]).backward()
            step.step()
    assert_close(network.state_dict(), plain.state_dict())


@pytest.mark.parametrize("per_task_norm", [False, True])
def test_the_best_epoch_is_restored(per_task_norm):
    network, task = toys.network(per_task_norm=per_task_norm), toys.task(0)
    task.validation.y.add_(1).remainder_(3)  # so that training makes validation worse
    with toys.reports() as seen:
        score = fit(network, task, Training(epochs=5, lr=0.01, monitor="loss"))
    [curve] = toys.of_kind(seen, "curve")
    assert curve["kept_epoch"] < 5
    assert score.loss == pytest.approx(min(curve["validation_loss"]), abs=1e-4)
    assert evaluate(network, task.validation, 0) == score


@pytest.mark.parametrize(
    ("count", "sizes"), [(8, [4, 4]), (9, [4, 5]), (10, [4, 4, 2]), (3, [3]), (5, [5])]
)
def test_a_lone_last_image_joins_the_batch_before_it(count, sizes):
    split = Split(torch.zeros(count, 1, 2, 2), torch.arange(count))
    labels = [y for _, y in split.training_batches(4)]
    assert [len(y) for y in labels] == sizes
    assert sorted(torch.cat(labels).tolist()) == list(range(count))


def test_divergence_names_the_epoch():
    with pytest.raises(RunError, match="diverged in epoch 1"):
        fit(toys.network(), toys.task(0), Training(optimizer="sgd", lr=1e30, batch_size=8))


def test_only_fitting_a_task_writes_its_running_statistics():
    network, task = toys.network(per_task_norm=True), toys.task(1)
    [statistics] = network.statistics.buffers()
    before = statistics.clone()
    with network.probing(dropout=True):
        network(task.train.x, 1)
    with network.fitting([1]):
        network(task.train.x, 0)
    network(task.train.x, 1)
    assert torch.equal(statistics, before)
    fit(network, task, Training(epochs=1))
    assert (statistics != before).flatten(1).any(1).tolist() == [False, True, False, False]
