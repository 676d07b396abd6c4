import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from clbench import kernels
from clbench.backbones.layers import (
    Dropout,
    LocalResponseNorm,
    Norm,
    NormReluDropoutPool,
    dropout_cutoff,
    dropout_noise,
)
from toys import Operations


@pytest.mark.parametrize("side", [14, 15])  # an odd side leaves a row out of every window
@pytest.mark.parametrize("rate", [0.0, 0.2, 0.5])
@pytest.mark.parametrize("tied", [False, True])
def test_the_fused_block_equals_its_four_layers(tied, rate, side):
    block = NormReluDropoutPool(24, rate)
    block.running_mean = block.running_var = None
    torch.nn.init.normal_(block.weight)
    torch.nn.init.normal_(block.bias)
    x = 3 * torch.randn(8, 24, side, side) + 5
    x = (x.round() if tied else x).requires_grad_()
    gradient = torch.randn(8, 24, side // 2, side // 2)
    assert kernels.suits(x)

    torch.manual_seed(1)
    ours = block(x)
    torch.manual_seed(1)
    kept = dropout_noise((8, side, side, 24)).permute(0, 3, 1, 2) >= dropout_cutoff(rate)
    normed = F.batch_norm(x, None, None, block.weight, block.bias, training=True)
    plain = F.max_pool2d(normed.relu() * kept / (1 - rate), 2)

    inputs = [x, block.weight, block.bias]
    assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    assert_close(
        torch.autograd.grad(ours, inputs, gradient),
        torch.autograd.grad(plain, inputs, gradient),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("relu", [False, True])
def test_the_fused_norm_equals_pytorchs(relu, layout):
    norm = Norm(20, relu=relu)
    norm.running_mean = norm.running_var = None
    torch.nn.init.normal_(norm.weight)
    torch.nn.init.normal_(norm.bias)
    x = (3 * torch.randn(9, 20, 17, 13) + 5).contiguous(memory_format=layout).requires_grad_()
    assert kernels.suits(x)

    ours = norm(x)
    plain = F.batch_norm(x, None, None, norm.weight, norm.bias, training=True)
    plain = plain.relu() if relu else plain

    inputs, gradient = [x, norm.weight, norm.bias], torch.randn_like(x)
    assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    assert_close(
        torch.autograd.grad(ours, inputs, gradient),
        torch.autograd.grad(plain, inputs, gradient),
        atol=1e-4,
        rtol=1e-4,
    )
    assert norm(x.detach().index_fill(0, torch.tensor(0), torch.nan)).isnan().all()


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_dropout_keeps_the_right_share_and_the_mean(rate):
    layer, x = Dropout(rate), torch.ones(500, 400)
    first, second = layer(x), layer(x)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.005)
    assert torch.equal(layer.eval()(x), x)


def test_local_response_norm_equals_pytorchs():
    x = 30 * torch.randn(2, 9, 5, 4)
    assert_close(LocalResponseNorm(4, alpha=0.01)(x), F.local_response_norm(x, 4, alpha=0.01))


@pytest.mark.parametrize("gathering", [False, True])
@pytest.mark.parametrize("kind", ["block", "norm"])
@torch.no_grad()
def test_with_running_statistics_they_equal_pytorchs(kind, gathering):
    layer = (NormReluDropoutPool(20, 0.5) if kind == "block" else Norm(20, relu=True)).eval()
    layer.training, layer.momentum = gathering, 1 / 3
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.uniform_(0.5, 4)
    mean, variance = layer.running_mean.clone(), layer.running_var.clone()
    x = 3 * torch.randn(9, 20, 17, 13) + 2

    with Operations() as seen:
        ours = layer(x)
    plain = F.batch_norm(x, mean, variance, layer.weight, layer.bias, gathering, 1 / 3).relu()

    assert not any("batch_norm" in name for name in seen.names)
    assert_close(ours, F.max_pool2d(plain, 2) if kind == "block" else plain, atol=1e-4, rtol=1e-4)
    assert_close([layer.running_mean, layer.running_var], [mean, variance])


def test_the_fused_block_in_bf16_equals_a_rounded_one():
    block = NormReluDropoutPool(24, 0.2)
    block.running_mean = block.running_var = None
    x = torch.randn(8, 24, 15, 15).bfloat16().requires_grad_()
    gradient, found = torch.randn(8, 24, 7, 7).bfloat16(), []
    for dtype in (torch.bfloat16, torch.float32):
        torch.manual_seed(1)
        out = block(x.to(dtype)).bfloat16()
        found.append([out, *torch.autograd.grad(out, [x, block.weight, block.bias], gradient)])
    assert_close(*found, atol=0, rtol=0)
