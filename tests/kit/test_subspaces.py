import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import toys
from clbench import UsageError
from clbench.kit import (
    Constraint,
    Scaling,
    constrained,
    empty_bases,
    representations,
    shortest_prefix,
    spectrum,
)


def orthonormal(size, rank):
    return torch.linalg.qr(torch.randn(size, size, dtype=torch.float64)).Q[:, :rank]


@pytest.mark.parametrize(
    "shape",
    [
        {"kernel_size": 3},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 1, "stride": 2},
        {"kernel_size": (2, 3), "dilation": 2, "padding": (1, 2)},
        {"kernel_size": 3, "padding": "same", "padding_mode": "reflect"},
    ],
)
def test_the_weight_times_r_is_the_layers_output(shape):
    conv = nn.Conv2d(2, 5, bias=False, **shape)
    network = toys.network(lambda: nn.Sequential(conv, nn.Flatten()))
    x = toys.task(0).train.x[:4]
    [(_, matrix)] = representations(network, x, 0)
    output = (conv.weight.flatten(1) @ matrix).view(5, 4, -1).transpose(0, 1).flatten(1)
    assert_close(output, network.features(x, 0))


def test_r_takes_the_first_images_of_one_whole_batch():
    network, x = toys.network(), toys.task(0).train.x
    whole = dict(representations(network, x, 0))
    assert torch.equal(
        dict(representations(network, x, 0, {"fc.weight": 5}))["fc.weight"],
        whole["fc.weight"][:, :5],
    )
    capped = dict(representations(network, x, 0, most_columns=100))
    assert [matrix.shape[1] for matrix in capped.values()] == [100, 100, 48]


@pytest.mark.parametrize(("size", "columns"), [(12, 5), (12, 12), (12, 5000)])
@pytest.mark.parametrize("rank", [0, 4, 9, 12])
def test_the_spectrum_equals_a_plain_svd_of_the_residual(rank, size, columns):
    basis = orthonormal(size, rank)
    matrix = torch.randn(size, columns, dtype=torch.float64) * torch.arange(1, size + 1)[:, None]
    total, old, new, directions = spectrum(basis, matrix)

    residual = (matrix - basis @ basis.T @ matrix).numpy()
    vectors, values, _ = np.linalg.svd(residual, full_matrices=False)
    count = min(size - rank, columns)
    assert new.tolist() == pytest.approx(values[:count] ** 2)
    assert_close(directions.abs(), torch.tensor(abs(vectors[:, :count])))
    assert old.tolist() == pytest.approx([(m @ matrix).square().sum().item() for m in basis.T])
    assert total == pytest.approx(float(old.sum() + new.sum()))


@pytest.mark.parametrize("columns", [4, 40])
def test_zero_and_duplicate_activations_add_no_arbitrary_direction(columns):
    none, repeated = torch.zeros(8, 0), torch.randn(8, 1).repeat(1, columns)
    assert spectrum(none, torch.zeros(8, columns)).directions.shape == (8, 0)
    found = spectrum(none, repeated).directions
    assert found.shape == (8, 1)
    assert spectrum(found, repeated).directions.shape == (8, 0)


def test_shortest_prefix_by_hand():
    energies = torch.tensor([5.0, 3.0, 2.0])
    counts = [shortest_prefix(energies, wanted) for wanted in (-1, 0, 1, 5, 5.1, 8, 10, 11)]
    assert counts == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("images", [5, 48])  # fewer and more rows than the linear layer's weight
@pytest.mark.parametrize("protected", [None, 0.0, 0.3, 0.8, 1.0])  # as a share of d
@pytest.mark.parametrize("scaled", ["nothing", "within the memory", "beyond the memory"])
def test_every_cheap_form_equals_the_plain_one(scaled, protected, images):
    network, x = toys.network().double(), toys.task(0).train.x[:images]
    constraints, effective, projectors, matrices = {}, {}, [], []
    for name, layer in network.layers.items():
        weight = layer.weight.flatten(1)
        size = weight.shape[1]
        memory = orthonormal(size, round((protected or 0) * size))
        source = memory if scaled == "within the memory" else orthonormal(size, size)
        bases = [] if scaled == "nothing" else [source[:, :3], source[:, 2:5]]  # they overlap
        scalings = [
            Scaling(b, torch.randn(b.shape[1], b.shape[1]).double().requires_grad_()) for b in bases
        ]
        constraints[name] = Constraint(layer, None if protected is None else memory, scalings)
        terms = (weight @ b @ (q - torch.eye(len(q))) @ b.T for b, q in scalings)
        effective[name] = (weight + sum(terms)).view(layer.weight.shape)
        projectors.append(torch.eye(size) - memory @ memory.T)
        matrices += [q for _, q in scalings]

    weights, others = list(network.weights.values()), [*matrices, *network.other_parameters()]
    ours, plain = constrained(network, constraints)(x, 0), network(x, 0, effective)
    found, wanted = (
        torch.autograd.grad(logits.square().sum(), weights + others, materialize_grads=True)
        for logits in (ours, plain)
    )
    assert_close(ours, plain)
    assert_close(found[3:], wanted[3:])
    for gradient, whole, projector in zip(found[:3], wanted[:3], projectors, strict=True):
        assert_close(gradient.flatten(1), whole.flatten(1) @ projector)
    assert not any("forward" in vars(layer) for layer in network.layers.values())


class Standardised(nn.Linear):
    def forward(self, x):
        return x @ (self.weight - self.weight.mean()).T


class Reading(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(72, 4)

    def forward(self, x):
        return x @ self.inner.weight.T


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Conv2d(2, 4, 3, groups=2), nn.Flatten()], "layer 0, which is a grouped"),
        ([nn.Flatten(), Standardised(72, 4)], "layer 1, which is a Standardised"),
        ([nn.Flatten(), Reading()], "layer 1.inner, which is called 0 times"),
        ([nn.Flatten(), *[nn.Linear(72, 72)] * 2], "layer 1, which is called 2 times"),
    ],
)
def test_a_layer_that_cannot_be_projected_is_refused_by_name(layers, message):
    with pytest.raises(UsageError, match=message):
        empty_bases(toys.network(lambda: nn.Sequential(*layers)))
