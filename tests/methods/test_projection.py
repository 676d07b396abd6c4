"""GPM, TRGP and CUBER, against one plain implementation of their step."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench import UsageError
from clbench.core.settings import validate
from clbench.kit import representations
from clbench_methods.agem import Agem
from clbench_methods.cuber import Cuber, Transfer
from clbench_methods.gpm import Gpm
from clbench_methods.spg import Spg
from clbench_methods.trgp import Trgp

OPTIONS = {"double": True, "lr": 0.1, "energy": 0.8, "train_norm": True}
WHOLE_BATCHES = {"epochs": 4, "batch_size": 48, "schedule": "constant", "keep": "last"}


def matrices(method):
    return {name: w.detach().flatten(1).clone() for name, w in method.network.weights.items()}


def is_zero(tensor):
    return bool((tensor.abs() < 1e-10).all())


def plain_training(method, task, regions, regime_3):
    """Whole-batch steps as the papers write them, with dense projectors and autograd's penalty."""
    network, options = deepcopy(method.network), method.options
    start, head = matrices(method), network.head(task.index)
    bases = {n: {j: method.basis(n, j) for j in range(task.index)} for n in start}
    scales = {
        n: {j: torch.eye(bases[n][j].shape[1]).double().requires_grad_() for j in regions[n]}
        for n in start
    }
    free, steps = deepcopy(regime_3), {n: dict.fromkeys(regime_3[n], 0) for n in start}
    for _ in range(options.epochs):
        effective = {}
        for name, weight in network.weights.items():
            rows = total = weight.flatten(1)
            for j, q in scales[name].items():
                total = total + rows @ bases[name][j] @ (q - torch.eye(len(q))) @ bases[name][j].T
            effective[name] = total.view(weight.shape)
        F.cross_entropy(network(task.train.x, task.index, effective), task.train.y).backward()
        for name, weight in network.weights.items():
            for j in list(free[name]):
                old = method.state["gradients"][j][name].flatten()
                if F.cosine_similarity(old, weight.grad.flatten(), 0) < options.agreement:
                    free[name].remove(j)
            for j in free[name]:
                steps[name][j] += 1
                drift = (weight.flatten(1) - start[name]) @ bases[name][j]
                (options.drift_penalty * drift.norm()).backward()
            columns = method.state["columns"][name]
            union = {i for j in columns if j not in free[name] for i in columns[j].tolist()}
            memory = method.state["memory"][name][:, sorted(union)]
            weight.grad -= (weight.grad.flatten(1) @ (memory @ memory.T)).view(weight.shape)
        for p in [
            *network.weights.values(),
            head,
            *(q for s in scales.values() for q in s.values()),
        ]:
            p.data -= options.lr * p.grad
            p.grad = None
    return network, scales, steps


@pytest.mark.parametrize("kind", [Gpm, Spg, Agem])
@pytest.mark.parametrize("setting", [{"optimizer": "adam"}, {"weight_decay": 0.1}])
def test_a_step_that_is_not_the_gradient_is_refused(kind, setting):
    with pytest.raises(UsageError, match=f"{next(iter(setting))}.*projected"):
        validate(kind.Options, setting, "method")


@pytest.mark.parametrize("kind", [Gpm, Trgp])
def test_the_memory_only_grows_and_later_steps_are_orthogonal_to_it(kind):
    method = toys.build(kind, **OPTIONS)
    toys.learn(method, 0)
    for task in (1, 2, 3):
        memory, weights, rest = (
            dict(method.state["memory"]),
            matrices(method),
            toys.parameters(method),
        )
        [event] = toys.of_kind(toys.learn(method, task), "memory")
        for name, basis in method.state["memory"].items():
            change = matrices(method)[name] - weights[name]
            assert_close(basis.T @ basis, torch.eye(event["ranks"][name]).double())
            assert torch.equal(basis[:, : memory[name].shape[1]], memory[name])
            assert is_zero(change @ memory[name])
            assert not is_zero(change)
        changed = {name for name, p in toys.parameters(method).items() if (p != rest[name]).any()}
        assert changed == {f"heads.{task}.weight", *(f"trunk.{name}" for name in weights)}


@pytest.mark.parametrize("columns", [10, 200])
@pytest.mark.parametrize("share", [0.5, 0.9, 0.999])
def test_gpm_adds_the_fewest_directions_that_reach_the_share(share, columns):
    method = toys.build(Gpm, **OPTIONS)
    for _ in range(2):
        matrix = torch.randn(36, columns).double()
        before = method.state["memory"]["fc.weight"].shape[1]
        method.update_memory(None, "fc.weight", matrix, share)
        basis = method.state["memory"]["fc.weight"]
        captured = (basis.T @ matrix).square().sum(1) / matrix.square().sum()
        assert captured.sum() >= share
        assert basis.shape[1] == before or captured[:-1].sum() < share
        method.update_memory(None, "fc.weight", matrix, share)
        assert torch.equal(method.state["memory"]["fc.weight"], basis)


def test_with_all_the_energy_protected_old_logits_stay():
    method = toys.build(Gpm, lambda: toys.network(toys.dense), **OPTIONS | {"energy": 1 - 1e-12})
    task = toys.task(0, size=12)
    toys.learn(method, task)
    logits, weights = method.predict(task.train.x, 0), matrices(method)
    toys.learn(method, 1)
    assert_close(method.predict(task.train.x, 0), logits)
    assert not toys.same(matrices(method), weights)


def test_a_layer_whose_basis_is_full_stays_frozen():
    method = toys.build(Gpm, **OPTIONS | {"energy": 1.0})
    toys.learn(method, 0)
    weights = matrices(method)
    toys.learn(method, 1)
    assert method.state["memory"]["conv.weight"].shape == (18, 18)
    assert torch.equal(matrices(method)["conv.weight"], weights["conv.weight"])


def test_trgp_with_no_trust_region_steps_as_gpm():
    trgp = toys.build(Trgp, trust_threshold=1.1, **OPTIONS, **WHOLE_BATCHES)
    gpm = toys.build(Gpm, **OPTIONS, **WHOLE_BATCHES)
    toys.learn(trgp, 0)
    gpm.network.load_state_dict(trgp.network.state_dict())
    gpm.state["memory"] = dict(trgp.state["memory"])
    for method in (trgp, gpm):
        toys.learn(method, 1)
    assert_close(toys.parameters(trgp), toys.parameters(gpm))


def test_a_new_trust_region_starts_as_the_plain_weight():
    method, task = toys.build(Trgp, trust_threshold=0, **OPTIONS), toys.task(3)
    toys.learn(method, 0, 1, 2)
    probe = method.select_trust_regions(task)
    assert_close(method.predict(task.train.x, 3), method.network(task.train.x, 3))
    for name, gradient in probe.items():
        shares = [
            float((gradient @ method.basis(name, j)).norm() / gradient.norm()) for j in range(3)
        ]
        assert list(method.gradient_shares(name, gradient).values()) == pytest.approx(shares)
        assert set(method.state["regions"][name][3]) == {0, 1, 2} - {shares.index(min(shares))}


def test_the_share_of_a_gradient_inside_outside_and_of_none():
    method = toys.build(Trgp, **OPTIONS)
    toys.learn(method, 0)
    basis, gradient = method.basis("fc.weight", 0), torch.randn(24, 36).double()
    inside = gradient @ basis @ basis.T
    shares = [
        method.gradient_shares("fc.weight", g)[0] for g in (inside, gradient - inside, 0 * inside)
    ]
    assert shares == pytest.approx([1, 0, 0])


def test_a_tasks_basis_is_the_fewest_strongest_directions_old_or_new():
    method = toys.build(Trgp, **OPTIONS)
    toys.learn(method, 0)
    old = method.state["memory"]["strided.weight"]
    matrix = dict(representations(method.network, toys.task(1).train.x, 1))["strided.weight"]
    method.update_memory(toys.task(1), "strided.weight", matrix, 0.9)

    residual = torch.linalg.svd(matrix - old @ old.T @ matrix).U[:, : 24 - old.shape[1]]
    scores = (torch.cat([old, residual], 1).T @ matrix).square().sum(1).sort(descending=True).values
    count = int((scores.cumsum(0) < 0.9 * matrix.square().sum()).sum()) + 1
    basis, memory = method.basis("strided.weight", 1), method.state["memory"]["strided.weight"]
    assert_close((basis.T @ matrix).square().sum(1).sort(descending=True).values, scores[:count])
    assert_close(basis.T @ basis, torch.eye(count).double())
    assert_close(memory @ memory.T @ basis, basis)
    assert old.shape[1] < memory.shape[1] < old.shape[1] + count  # some reused, some new


def test_trgp_trains_as_its_plain_form_and_keeps_old_scalings():
    method = toys.build(Trgp, trust_threshold=0.1, **OPTIONS, **WHOLE_BATCHES)
    toys.learn(method, 0, 1)
    before = deepcopy(method)
    [event] = toys.of_kind(toys.learn(method, 2), "trust_regions")
    assert all(len(region) == 2 for region in event["tasks"].values())
    no_tasks = {name: [] for name in event["tasks"]}
    network, scales, _ = plain_training(before, toys.task(2), event["tasks"], no_tasks)
    assert_close(method.network.state_dict(), network.state_dict())
    for name, regions in method.state["regions"].items():
        assert_close(regions[2], scales[name])
        assert toys.same(regions[1], before.state["regions"][name][1])
        assert is_zero((matrices(method)[name] - matrices(before)[name]) @ method.basis(name, 1))


def test_the_two_departures_of_the_authors_code_are_options():
    method = toys.build(Trgp, freeze_norm=False, protect_strongest=False, **OPTIONS)
    toys.learn(method, 0)
    before = toys.parameters(method)
    toys.learn(method, 1)
    after = toys.parameters(method)
    assert not torch.equal(after["trunk.norm.weight"], before["trunk.norm.weight"])
    assert torch.equal(after["trunk.strided.bias"], before["trunk.strided.bias"])
    memory, basis = method.state["memory"]["fc.weight"], method.basis("fc.weight", 1)
    assert (basis - memory @ memory.T @ basis).square().sum() == pytest.approx(1)


def test_cuber_with_no_agreement_is_trgp_bit_for_bit():
    trgp, cuber = toys.build(Trgp, **OPTIONS), toys.build(Cuber, agreement=1.1, **OPTIONS)
    for method in (trgp, cuber):
        toys.learn(method, 0, 1, 2)
    assert toys.same(toys.parameters(trgp), toys.parameters(cuber))
    assert "this is TRGP" in cuber.notes()[0]


@pytest.mark.parametrize("agreement", [-1, 0, 0.3])
def test_cuber_trains_as_its_plain_form(agreement):
    settings = {"trust_threshold": 0.1, "agreement": agreement, "drift_penalty": 0.05}
    method = toys.build(Cuber, **settings, **OPTIONS | {"lr": 0.5}, **WHOLE_BATCHES | {"epochs": 8})
    toys.learn(method, 0, 1)
    with torch.no_grad():  # a third task like the second, so that their gradients agree at first
        method.network.head(2).copy_(method.network.head(1))
    before, task = deepcopy(method), replace(toys.task(1), index=2)
    events = toys.learn(method, task)
    regions = toys.of_kind(events, "trust_regions")[0]["tasks"]
    layers = toys.of_kind(events, "regime_3")[0]["layers"]
    regime_3 = {name: layers[name]["tasks"] if name in layers else [] for name in regions}

    network, scales, steps = plain_training(before, task, regions, regime_3)
    assert_close(method.network.state_dict(), network.state_dict())
    assert_close({name: method.state["regions"][name][2] for name in scales}, scales)
    assert [layer["steps"] for layer in layers.values()] == [[*steps[n].values()] for n in layers]
    assert layers
    assert method.notes() == []


def test_cuber_stores_the_mean_gradient_through_the_scaled_weights():
    method, task = toys.build(Cuber, trust_threshold=0, **OPTIONS), toys.task(1)
    toys.learn(method, 0, 1)
    F.cross_entropy(method.predict(task.train.x, 1), task.train.y).backward()
    gradients = {name: weight.grad.flatten(1) for name, weight in method.network.weights.items()}
    assert_close(method.state["gradients"][1], gradients)


def test_the_sign_of_the_old_gradient_decides_the_regime():
    method, task = toys.build(Cuber, trust_threshold=0, **OPTIONS), toys.task(1)
    toys.learn(method, 0)
    probe = method.select_trust_regions(task)
    method.state["gradients"][0] = probe | {"fc.weight": -probe["fc.weight"]}
    assert set(method.regime_3(task, probe)) == {"conv.weight", "strided.weight"}


def test_regime_3_frees_only_unshared_columns_and_ends_for_good():
    method = toys.build(Cuber, **OPTIONS)
    toys.learn(method, 0, 1)
    name, old = "fc.weight", torch.randn(24, 36).double()
    weight, memory = method.network.weights[name], method.state["memory"][name]
    first, second = (set(method.state["columns"][name][j].tolist()) for j in (0, 1))
    assert first & second
    transfer = Transfer(method, name, {1: old})

    def moved_columns(gradient):
        weight.grad = gradient.clone()
        transfer.adjust(degenerate=True)
        return {i for i, column in enumerate(memory.T) if not is_zero(weight.grad @ column)}

    assert moved_columns(old) == second - first
    protected = memory[:, sorted(first)]
    assert_close(weight.grad, old - old @ protected @ protected.T)  # no penalty at W = W⁰
    assert moved_columns(-old) == set()
    assert moved_columns(old) == set()
    assert transfer.summary() == {"tasks": [1], "steps": [1], "free_columns": len(second - first)}


def test_degenerating_each_epoch_ends_regime_3_on_epoch_boundaries():
    settings = {"trust_threshold": 0, "degenerate_each": "epoch", "epochs": 6, "agreement": 0.05}
    method = toys.build(Cuber, **settings, **OPTIONS)
    events = toys.of_kind(toys.learn(method, 0, 1, 2, 3), "regime_3")
    steps = [n for event in events for layer in event["layers"].values() for n in layer["steps"]]
    assert {count % 3 for count in steps} == {0}  # an epoch has three steps
    assert 0 < min(steps) < 18
