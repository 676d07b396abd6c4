"""The classifiers on frozen features, against plain versions written from their papers."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import plain_vit
import toys
from clbench import Network, Split, Task, Trunk
from clbench_methods import Acil, Fecam, RanPac, SimpleCil, Slda, ridge

WIDTH, COUNTS = 12, (3, 2, 4)
CLASSES = sum(COUNTS)


def examples(each):
    """Correlated features around a centre for each class, in a random order."""
    generator = torch.Generator().manual_seed(each)
    centres, mixing, noise = (
        torch.randn(rows, WIDTH, generator=generator, dtype=torch.float64)
        for rows in (CLASSES, WIDTH, CLASSES * each)
    )
    y = torch.randperm(CLASSES * each, generator=generator) % CLASSES
    return 2 * centres[y] + noise @ mixing / 3, y


QUERIES = examples(2)[0]


def by_task(z, y, counts=COUNTS):
    for index, classes in enumerate(torch.arange(CLASSES).split(counts)):
        own = torch.isin(y, classes)
        yield Task(index, tuple(classes.tolist()), Split(z[own], y[own]), Split(z[:0], y[:0]))


def trained(method, z, y, counts=COUNTS, scenario="class", **options):
    torch.manual_seed(0)
    net = Network(
        lambda: Trunk(nn.Identity()), (WIDTH,), counts, [[0.0]], [[1.0]], scenario=scenario
    )
    built = method(method.Options(**options), net.double())
    tasks = [*by_task(z, y, counts)]
    if scenario != "class":
        for task in tasks:
            task.train.y.sub_(task.classes[0])
    return built, toys.learn(built, *tasks)


def means_of(z, y):
    return torch.stack([z[y == label].mean(0) for label in range(CLASSES)])


def ridge_weights(h, y, penalty):
    gram = h.T @ h + penalty * torch.eye(h.shape[1])
    return torch.linalg.solve(gram, h.T @ F.one_hot(y, CLASSES).double())


def test_simplecil_scores_the_cosine_to_each_class_mean():
    z, y = examples(7)
    expected = F.cosine_similarity(QUERIES[:, None], means_of(z, y), dim=2)
    assert_close(trained(SimpleCil, z, y)[0].scores(QUERIES), expected)


@pytest.mark.parametrize("each", [5, 40])  # fewer images than features, and more
def test_fecam_scores_the_distance_under_each_classs_shrunk_correlations(each):
    z, y = examples(each)
    columns = []
    for label in range(CLASSES):
        own = F.normalize(z[y == label])
        covariance = own.T.cov()
        shrunk = covariance + 0.5 * covariance.diag().mean() * torch.eye(WIDTH)
        correlations = shrunk / shrunk.diag().outer(shrunk.diag()).sqrt()
        gaps = F.normalize(QUERIES) - own.mean(0)
        columns.append(-(gaps @ correlations.inverse() * gaps).sum(1))
    method, _ = trained(Fecam, z, y, diagonal_shrinkage=0.5)
    assert_close(method.scores(QUERIES), torch.stack(columns, 1))


@pytest.mark.parametrize(("each", "metric"), [(6, "euclidean"), (1, "mahalanobis")])
def test_with_no_covariance_fecam_scores_the_plain_distance(each, metric):
    z, y = examples(each)
    distances = torch.cdist(F.normalize(QUERIES), means_of(F.normalize(z), y))
    assert_close(trained(Fecam, z, y, metric=metric)[0].scores(QUERIES), -distances.square())


def oas(centred):
    """Equation 23 of Chen et al. (2010), without its terms in 2/p."""
    n, p = centred.shape
    sample = centred.T @ centred / n
    trace, squared = sample.trace(), (sample @ sample).trace()
    share = ((squared + trace**2) / ((n + 1) * (squared - trace**2 / p))).clamp(max=1)
    return (1 - share) * sample + share * trace / p * torch.eye(p)


@pytest.mark.parametrize("kind", ["streaming", "fixed", "pooled"])
def test_slda_is_the_update_of_one_image_at_a_time(kind):
    z, y = examples(9)
    first, *later = (task.train for task in by_task(z, y))
    means = means_of(first.x, first.y).nan_to_num()
    covariance, counts = oas(first.x - means[first.y]), first.y.bincount(minlength=CLASSES)
    for row, label in (pair for split in later for pair in zip(split.x, split.y, strict=True)):
        n, gap = int(counts.sum()), row - means[label]
        if kind == "streaming":
            covariance = (n * covariance + n / (n + 1) * gap.outer(gap)) / (n + 1)
        counts[label] += 1
        means[label] += gap / counts[label]
    if kind == "pooled":
        covariance = (z - means[y]).T @ (z - means[y]) / len(z)
    precision = (0.99 * covariance + 0.01 * torch.eye(WIDTH).double()).inverse()
    expected = QUERIES @ precision @ means.T - (means @ precision @ means.T).diag() / 2

    assert_close(trained(Slda, z, y, covariance=kind, shrinkage=0.01)[0].scores(QUERIES), expected)


@pytest.mark.parametrize("projections", [0, 30, 100, 400])  # G from the start, later, and never
def test_acil_equals_the_fit_to_all_tasks_at_once(projections, monkeypatch):
    monkeypatch.setattr(ridge, "STRIP", 7)
    monkeypatch.setattr(ridge, "ROWS_AT_ONCE", 16)
    z, y = examples(8)
    method, _ = trained(Acil, z, y, projections=projections, ridge=0.3)

    def hidden(rows):
        return (rows @ method.state["projection"]).relu() if projections else rows

    assert_close(method.scores(QUERIES), hidden(QUERIES) @ ridge_weights(hidden(z), y, 0.3))


@pytest.mark.parametrize("projections", [20, 200])
def test_ranpac_chooses_its_penalty_on_a_fifth_of_the_task_alone(projections):
    z, y = examples(20)
    method, events = trained(RanPac, z, y, projections=projections)
    projection = method.state["projection"]
    for task, event in zip(by_task(z, y), events, strict=True):
        torch.manual_seed(task.index)
        order = torch.randperm(len(task.train))
        h, labels, cut = (
            (task.train.x[order] @ projection).relu(),
            task.train.y[order],
            4 * len(order) // 5,
        )
        wanted = F.one_hot(labels[cut:], CLASSES).double()
        errors = {
            penalty: F.mse_loss(h[cut:] @ ridge_weights(h[:cut], labels[:cut], penalty), wanted)
            for penalty in 10.0 ** np.arange(-8, 9)
        }
        assert event["value"] == min(errors, key=errors.get)
    weights = ridge_weights((z @ projection).relu(), y, events[-1]["value"])
    assert_close(method.scores(QUERIES), (QUERIES @ projection).relu() @ weights)


@pytest.mark.parametrize("method", [SimpleCil, Slda, Fecam, Acil, RanPac])
def test_with_the_tasks_id_it_chooses_among_that_tasks_classes(method):
    z, y = examples(6)
    options = {"projections": 40} if method in (Acil, RanPac) else {}
    without, _ = trained(method, z, y, **options)
    net = Network(lambda: Trunk(nn.Identity()), (WIDTH,), COUNTS, [[0.0]] * 3, [[1.0]] * 3).double()
    given = method(without.options, net)
    given.state = without.state
    assert_close(given.predict(QUERIES, 1), without.predict(QUERIES, None)[:, 3:5])


def test_in_the_domain_scenario_a_label_pools_its_tasks():
    z, y = examples(6)
    method, _ = trained(SimpleCil, z, y, (3, 3, 3), "domain")
    means = torch.stack([z[y % 3 == label].mean(0) for label in range(3)])
    assert_close(method.scores(QUERIES), F.cosine_similarity(QUERIES[:, None], means, dim=2))


def test_ranpacs_adapter_acts_beside_each_mlp_and_learns_only_the_first_task():
    net = plain_vit.network(frozen=True)
    options = RanPac.Options(projections=0, adapter=True, adapter_width=4, adapter_epochs=2)
    method, (first, second, _) = RanPac(options, net), plain_vit.tasks()
    toys.learn(method, first)
    adapter = {name: tensor.clone() for name, tensor in method.state["adapter"].items()}
    toys.learn(method, second)
    assert toys.same(adapter, method.state["adapter"])
    assert adapter["up"].flatten(1).any(1).all()

    def beside_mlp(block, x):
        hidden = (x @ adapter["down"][block].T + adapter["down_bias"][block]).relu()
        return 0.1 * (hidden @ adapter["up"][block].T + adapter["up_bias"][block])

    x = plain_vit.images(2)
    expected = [plain_vit.outputs(net.trunk, image, beside_mlp=beside_mlp)[0] for image in x]
    assert_close(method.features(x, None), torch.stack(expected))
