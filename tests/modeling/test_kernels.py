import pytest
import torch

from pipeline_lib.modeling.kernels import dropout
from pipeline_lib.modeling.products import linear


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


def test_dropout_adds_the_residual_and_passes_its_gradient():
    x, residual = torch.ones(50, 7, requires_grad=True), torch.randn(50, 7, requires_grad=True)
    result = dropout(x, 0.5, plus=residual)
    result.sum().backward()
    torch.testing.assert_close(result, residual + x.grad)
    assert (residual.grad == 1).all() and x.grad.unique().tolist() == [0, 2]


@pytest.mark.parametrize("frozen", [(0, 0), (5, 0), (0, 9)])
def test_a_partly_frozen_weight_gets_the_right_gradient_where_it_is_trained(frozen):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(size, 12, generator=generator, requires_grad=True) for size in (20, 7))
    ours = torch.autograd.grad(linear(x, weight, frozen=frozen).square().sum(), (x, weight))
    expected = torch.autograd.grad((x @ weight.T).square().sum(), (x, weight))
    rows, columns = frozen
    torch.testing.assert_close(ours[0], expected[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours[1][rows:, columns:], expected[1][rows:, columns:], atol=1e-4, rtol=1e-4)
