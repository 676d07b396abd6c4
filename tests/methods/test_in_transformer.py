"""The prompt and adapter methods, each beside a plain twin that takes one image at a time."""

import math
from collections import defaultdict
from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import plain_vit
import toys
from clbench import UsageError
from clbench.storage.checkpoint import leaves
from clbench_methods import CodaPrompt, DualPrompt, InfLora, L2p
from plain_vit import DEPTH, WIDTH, outputs

EPOCHS, RATE = 3, 0.02


def built(method, **options):
    usual = {"epochs": EPOCHS, "lr": RATE, "schedule": "constant", "keep": "last"}
    return method(method.Options(**usual | options), plain_vit.network(frozen=True))


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def l2p(trunk, state, image, task_id):
    query = outputs(trunk, image)[0]
    nearness = [cosine(query, key) for key in state["keys"]]
    chosen = sorted(range(10), key=lambda index: -nearness[index])[:5]
    prompts = torch.cat([state["prompts"][index] for index in chosen])
    return outputs(trunk, image, prompts)[1:26].mean(0), -0.1 * sum(nearness[i] for i in chosen)


def dualprompt(trunk, state, image, task_id):
    query = outputs(trunk, image)[0]
    nearness = [cosine(query, key) for key in state["keys"]]
    chosen = nearness.index(max(nearness)) if task_id is None else task_id
    prefixes = dict(enumerate([*state["general"], *state["experts"][chosen]]))
    return outputs(trunk, image, prefixes=prefixes)[0], -nearness[chosen]


def coda_prompt(trunk, state, image, task_id):
    query, prefixes = outputs(trunk, image)[0], defaultdict(int)
    for parts in zip(state["prompts"], state["keys"], state["attention"], strict=True):
        for block in range(5):
            for prompt, key, attention in zip(*(part[block] for part in parts), strict=True):
                prefixes[block] += cosine(query * attention, key) * prompt.view(2, 4, WIDTH)
    return outputs(trunk, image, prefixes=prefixes)[0], 0


def merged(state):
    return dict(enumerate(sum(b @ a for b, a in zip(state["ups"], state["downs"], strict=True))))


def inflora(trunk, state, image, task_id):
    return outputs(trunk, image, updates=merged(state))[0], 0


# Each method's options, its twin, and what a task trains.
TWINS = {
    L2p: ({"clip": 0.5}, l2p, lambda s: [s["keys"], s["prompts"]]),
    DualPrompt: (
        {"clip": 0.5},
        dualprompt,
        lambda s: [s["general"], s["experts"][-1], s["keys"][-1]],
    ),
    CodaPrompt: (
        {"components": 7},
        coda_prompt,
        lambda s: [s["prompts"][-1], s["keys"][-1], s["attention"][-1]],
    ),
    InfLora: ({"rank": 2}, inflora, lambda s: [s["ups"][-1]]),
}


@pytest.mark.parametrize("kind", TWINS)
def test_it_trains_and_predicts_as_its_twin_does(kind):
    options, twin, trained = TWINS[kind]
    method, starts = built(kind, **options), []
    trunk, begin, x = deepcopy(method.network.trunk), method.begin, plain_vit.images(4)

    def noting_the_start(task):
        tensors = begin(task)
        starts.append(deepcopy((method.state, method.network.head(0))))
        return tensors

    method.begin = noting_the_start
    for task in plain_vit.tasks(3):
        toys.learn(method, task)
        state, head = starts[-1]
        first, end = task.classes[0], task.classes[-1] + 1
        parameters = [p.requires_grad_() for p in (*trained(state), state["bias"], head)]
        optimizer = torch.optim.Adam(parameters, RATE)
        for _ in range(EPOCHS):
            optimizer.zero_grad()
            for image, label in zip(task.train.x, task.train.y, strict=True):
                z, pull = twin(trunk, state, image, task.index)
                logits = (head @ z + state["bias"])[first:end]
                ((F.cross_entropy(logits, label - first) + pull) / len(task.train)).backward()
            torch.nn.utils.clip_grad_norm_(parameters, options.get("clip", math.inf))
            optimizer.step()

        state.pop("bases", None)  # which grow after training
        assert_close({name: method.state[name] for name in state}, state)
        assert_close(method.network.head(0), head)
        expected = [head @ twin(trunk, state, image, None)[0] + state["bias"] for image in x]
        assert_close(method.predict(x, None), torch.stack(expected)[:, :end])
    assert toys.same(method.network.trunk.state_dict(), trunk.state_dict())
    assert not any(tensor.requires_grad for tensor in leaves(method.state))


def test_dualprompts_images_take_different_experts_each_started_from_the_last():
    method, (first, second, _) = built(DualPrompt), plain_vit.tasks()
    toys.learn(method, first)
    method.begin(second)
    assert torch.equal(*method.state["experts"])

    x, trunk, state = plain_vit.images(2), method.network.trunk, method.state
    state["keys"] = [outputs(trunk, image)[0] for image in x]
    state["experts"][1].uniform_(-1, 1)
    expected = [dualprompt(trunk, state, image, own)[0] for own, image in enumerate(x)]
    assert_close(method.adapted(method.transformer.tokens(x), None)[0], torch.stack(expected))


def test_coda_prompts_new_components_are_orthonormal_to_the_trained_ones():
    method, (first, second, _) = built(CodaPrompt, components=9), plain_vit.tasks()
    toys.learn(method, first)
    method.begin(second)
    for old, new in (method.state[name] for name in ("prompts", "keys", "attention")):
        assert (new @ old.mT).abs().max() < 1e-12
        assert_close(new @ new.mT, torch.eye(3).double().expand(5, 3, 3))


def test_infloras_subspaces_are_those_of_plain_singular_vectors():
    method = built(InfLora, rank=2, first_energy=0.98)
    bases = [torch.zeros(WIDTH, 0).double()] * DEPTH

    def residuals(task):
        entering = defaultdict(list)
        for image in task.train.x:
            outputs(method.network.trunk, image, updates=merged(method.state), entering=entering)
        for basis, rows in zip(bases, map(torch.cat, entering.values()), strict=True):
            moments = rows.T @ rows / len(rows)
            yield moments, *torch.linalg.svd(moments - basis @ basis.T @ moments)[:2]

    for task in plain_vit.tasks():
        wanted = [directions[:, :2] for _, directions, _ in residuals(task)]
        toys.learn(method, task)
        for down, directions in zip(method.state["downs"][-1], wanted, strict=True):
            assert_close(3 * down.T @ down, directions @ directions.T)
        for block, (moments, directions, values) in enumerate([*residuals(task)]):
            allowed, count = 0.02 * (1 - task.index / 3) * moments.square().sum(), 0
            while values[count:].square().sum() > allowed:
                count += 1
            count = count if task.index else max(count - 1, 1)
            bases[block] = torch.cat([bases[block], directions[:, :count]], 1)
        assert_close([m @ m.T for m in method.state["bases"]], [m @ m.T for m in bases])
    assert 2 < bases[0].shape[1] < WIDTH


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [(L2p, {"pool_size": 4}, "cannot exceed"), (CodaPrompt, {"components": 2}, "at least 3")],
)
def test_too_small_a_pool_is_refused(kind, options, message):
    with pytest.raises(UsageError, match=message):
        built(kind, **options)
