from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pipeline_lib.modeling import products
from pipeline_lib.modeling.kernels import dropout
from pipeline_lib.modeling.products import allow_copies, apply, linear, matmul


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    x = torch.ones(1001, 333, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, 0.1), dropout(x, 0.1)
    first.sum().backward()
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.1), first) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert torch.equal(x.grad, first)


def test_bf16_dropout_drops_its_share_of_each_entry_and_follows_the_seed():
    x = torch.ones(200, 50, dtype=torch.bfloat16, requires_grad=True)
    torch.manual_seed(0)
    draws = torch.stack([dropout(x, 0.25) for _ in range(400)])
    draws[0].sum().backward()
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.25), draws[0]) and torch.equal(x.grad, draws[0])
    dropped = (draws == 0).float()
    assert dropped.mean().item() == pytest.approx(0.25, abs=0.002)
    assert dropped.mean(0).std().item() == pytest.approx((0.25 * 0.75 / 400) ** 0.5, rel=0.1)
    assert (dropped[1:] * dropped[:-1]).mean().item() == pytest.approx(0.25**2, abs=0.002)


def test_batched_fp32_products_are_not_rounded_and_leave_the_settings_alone():
    torch.manual_seed(0)
    a, b, before = torch.randn(4, 100, 64), torch.randn(4, 64, 100), torch.backends.mkldnn.matmul.fp32_precision
    torch.testing.assert_close(matmul(a, b).double(), a.double() @ b.double(), atol=1e-4, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_products_in_several_threads_leave_the_settings_alone(monkeypatch):
    monkeypatch.setattr(products, "keeps_fp32_when_allowed_bf16", lambda: True)
    a, before = torch.randn(4, 128, 128), torch.backends.mkldnn.matmul.fp32_precision
    with ThreadPoolExecutor(4) as threads:
        for _ in range(20):
            list(threads.map(matmul, [a] * 8, [a] * 8))
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_a_copied_weight_follows_changes_to_its_layer(dtype, error):
    torch.manual_seed(0)
    layer, x, plus = torch.nn.Linear(256, 300).requires_grad_(False), torch.randn(5, 256), torch.randn(5, 300)
    allow_copies([layer])
    for _ in range(2):
        found = apply(layer, x.to(dtype), plus=plus, reused=True)
        torch.testing.assert_close(found, layer(x) + plus, atol=error, rtol=0)
        layer.weight.neg_()


@torch.inference_mode()
def test_a_layer_made_in_inference_mode_can_be_copied():
    layer, x = torch.nn.Linear(256, 300), torch.randn(5, 256)
    allow_copies([layer])
    torch.testing.assert_close(apply(layer, x, reused=True), layer(x))


def test_dropout_adds_the_residual_and_passes_its_gradient():
    x, residual = torch.ones(50, 7, requires_grad=True), torch.randn(50, 7, requires_grad=True)
    result = dropout(x, 0.5, plus=residual)
    result.sum().backward()
    torch.testing.assert_close(result, residual + x.grad)
    assert (residual.grad == 1).all() and x.grad.unique().tolist() == [0, 2]


@pytest.mark.parametrize("frozen", [(0, 0), (5, 0), (0, 9)])
def test_a_partly_frozen_weight_gets_the_right_gradient_where_it_is_trained(frozen):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(size, 12, generator=generator, requires_grad=True) for size in (8000, 7))
    ours = torch.autograd.grad(linear(x, weight, frozen=frozen).square().sum(), (x, weight))
    expected = torch.autograd.grad((x @ weight.T).square().sum(), (x, weight))
    rows, columns = frozen
    torch.testing.assert_close(ours[0], expected[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours[1][rows:, columns:], expected[1][rows:, columns:], atol=0.1, rtol=1e-4)
