import numpy as np
import pytest
import torch
from torch.testing import assert_close

from clbench import kernels
from clbench.kit import masked, pack, supermask, top_k, unpack

SMALL, LARGE = (7, 11), (181, 191)  # the plain path and the fused one


def scores_of(kind, shape):
    normal = torch.randn(shape)
    return {
        "distinct": normal,
        "many ties": (normal * 3).round() / 3,  # with zeros of both signs
        "all tied": normal.sign(),
        "zeros": torch.zeros(shape),
        "tiny and huge": normal * 10 ** (12 * torch.randn(shape)).clamp(-44, 30),
    }[kind]


def plain_top_k(scores, k):
    order = np.argsort(-scores.detach().abs().flatten().numpy(), kind="stable")
    mask = torch.zeros(scores.numel(), dtype=torch.bool)
    mask[order[:k].copy()] = True
    return mask.view(scores.shape)


def test_the_two_sizes_take_different_paths():
    assert kernels.suits(torch.empty(LARGE))
    assert not kernels.suits(torch.empty(SMALL))


@pytest.mark.parametrize("shape", [SMALL, LARGE])
@pytest.mark.parametrize("kind", ["distinct", "many ties", "all tied", "zeros", "tiny and huge"])
def test_top_k_equals_a_stable_sort(kind, shape):
    scores = scores_of(kind, shape)
    count = scores.numel()
    for k in (1, 2, count // 10, count // 2, count - 1, count):
        assert torch.equal(top_k(scores, k), plain_top_k(scores, k))


@pytest.mark.parametrize("parts", [2, 7])
@pytest.mark.parametrize("kind", ["distinct", "many ties"])
def test_the_selection_does_not_depend_on_how_threads_divide_it(kind, parts, monkeypatch):
    monkeypatch.setattr(kernels.load("selection"), "get_num_threads", lambda: parts)
    scores = scores_of(kind, LARGE)
    assert torch.equal(top_k(scores, 5000), plain_top_k(scores, 5000))


@pytest.mark.parametrize("period", range(13, 20))
def test_the_selection_is_exact_where_its_sample_misleads(period):
    scores = torch.rand(LARGE)
    scores.view(-1)[::period] += 1
    assert torch.equal(top_k(scores, 5000), plain_top_k(scores, 5000))


def test_a_supermask_in_bf16_equals_a_rounded_one():
    inputs = [torch.randn(LARGE, requires_grad=True) for _ in range(2)]
    arguments = *inputs, 5000, torch.rand(LARGE) < 0.5
    ours, plain = supermask(*arguments, bf16=True), supermask(*arguments).bfloat16()
    gradient = torch.randn_like(plain)
    assert torch.equal(ours, plain)
    gradients = (torch.autograd.grad(each, inputs, gradient) for each in (ours, plain))
    assert_close(*gradients, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [SMALL, LARGE, (64, 65, 3, 3)])
@pytest.mark.parametrize("kind", ["distinct", "many ties"])
@pytest.mark.parametrize("weights", ["free", "partly frozen", "constant"])
def test_supermask_equals_a_plain_straight_through_layer(weights, kind, shape):
    weight = torch.randn(shape, requires_grad=weights != "constant")
    scores, gradient = scores_of(kind, shape).requires_grad_(), torch.randn(shape)
    frozen = torch.rand(shape) < 0.5 if weights == "partly frozen" else None
    k = scores.numel() // 3
    inputs = [scores] if weights == "constant" else [scores, weight]

    straight_through = plain_top_k(scores, k) + (scores.abs() - scores.abs().detach())
    plain = (
        weight if frozen is None else weight.where(~frozen, weight.detach())
    ) * straight_through
    ours = supermask(weight, scores, k, frozen)

    assert torch.equal(ours, plain)
    assert_close(
        torch.autograd.grad(ours, inputs, gradient), torch.autograd.grad(plain, inputs, gradient)
    )


@pytest.mark.parametrize("count", [1, 7, 8, 9, 1001])
def test_a_packed_mask_takes_one_bit_a_weight(count):
    mask, weight = torch.rand(count) < 0.5, torch.randn(count)
    packed = pack(mask)
    assert packed.numpy().tobytes() == np.packbits(mask, bitorder="little").tobytes()
    assert torch.equal(unpack(packed, mask), mask)
    assert torch.equal(masked({"w": weight}, {"w": packed})["w"], weight * mask)
