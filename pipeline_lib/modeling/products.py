"""Matrix products, each by the fastest route that PyTorch has on the device."""

from collections.abc import Collection
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from pipeline_lib.modeling.processor import has_fast_bf16, has_onednn, keeps_fp32_when_allowed_bf16

WIDE = 256
"""In a narrower model, the calls take more time than their products."""
_WORTH_ONEDNN = 2**19  # multiplications; a call of oneDNN costs as much as these, and a new shape far more
_LARGEST_COPIED_MODEL = 2**30  # bytes
_USUAL_ROWS = 64

_changing_settings = Lock()  # or one thread would take another's change for the user's setting, and restore it
_copies: WeakKeyDictionary[nn.Module, dict[tuple[torch.dtype, bool], tuple[tuple[int, int], Tensor]]] = (
    WeakKeyDictionary()
)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    plus: Tensor | None = None,
    frozen: tuple[int, int] = (0, 0),
) -> Tensor:
    """`x @ weight.T + bias + plus`, for a two-dimensional `x` and a frozen bias.

    `frozen` counts the weight's first rows and columns whose gradient is not needed, and so may come out as zero.
    """
    if plus is not None and plus.dtype != x.dtype:
        return plus + linear(x, weight, bias, frozen=frozen)
    if x.is_cpu and torch.is_grad_enabled():
        return _CpuLinear.apply(x, weight, bias, plus, frozen)
    return _product(x, weight, bias, plus)


def apply(layer: Any, x: Tensor, *, plus: Tensor | None = None, reused: bool = False) -> Tensor:
    """A frozen linear layer's output, in the precision of `x`. If `reused`, more calls with few rows follow."""
    weight = plain_weight(layer)
    if weight is None:
        return own_forward(layer, x) if plus is None else own_forward(layer, x) + plus
    if x.dtype == weight.dtype and not (reused and layer in _copies):
        return linear(x, weight, layer.bias, plus=plus)
    if plus is not None and plus.dtype != x.dtype:
        return plus + _FrozenLinear.apply(x, layer, None)
    return _FrozenLinear.apply(x, layer, plus)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for batches of matrices."""
    if a.is_cpu and a.dtype == torch.bfloat16 and not has_fast_bf16():
        return (a.float() @ b.float()).to(a.dtype)
    is_large = a.numel() * b.shape[-1] > _WORTH_ONEDNN and (b.is_contiguous() or b.mT.is_contiguous())
    if not (a.is_cpu and a.dtype == torch.float32 and is_large and keeps_fp32_when_allowed_bf16()):
        return a @ b
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with _changing_settings:
        before, settings.fp32_precision = settings.fp32_precision, "bf16"
        try:
            return a @ b
        finally:
            settings.fp32_precision = before


def allow_copies(layers: Collection[nn.Module]) -> None:
    """Let a small model keep its weights in oneDNN's layout, which a product otherwise makes anew at every call.

    Each copy is made at its first use. A large model has none, since a second set of its weights may not fit.
    """
    weights = {layer: weight for layer in layers if (weight := plain_weight(layer)) is not None}
    if sum(weight.nbytes for weight in weights.values()) <= _LARGEST_COPIED_MODEL:
        for layer, weight in weights.items():
            if weight.is_cpu and weight.dtype == torch.float32 and max(weight.shape) >= WIDE:
                _copies.setdefault(layer, {})


def plain_weight(layer: nn.Module) -> Tensor | None:
    """(outputs, inputs), unless the layer computes in its own way, as a quantised one does."""
    if type(layer) is nn.Linear:
        return layer.weight
    return layer.weight.T if type(layer) is Conv1D else None


def own_forward(module: nn.Module, *inputs: Any, **options: Any) -> Any:
    """What the module's class computes, whatever has been put in its place."""
    return type(module).forward(module, *inputs, **options)


def _fits_onednn(x: Tensor) -> bool:
    return x.is_cpu and (has_onednn() if x.dtype == torch.float32 else x.dtype == torch.bfloat16 and has_fast_bf16())


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, plus: Tensor | None = None) -> Tensor:
    if weight.is_mkldnn or (len(x) * weight.numel() > _WORTH_ONEDNN and _fits_onednn(x)):
        if plus is None:
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return torch.ops.mkldnn._linear_pointwise.binary(x, plus, weight, bias, "add")
    if x.is_cpu and x.dtype == torch.bfloat16:  # the same sums, where PyTorch's own bf16 would be many times slower
        bias, plus = (None if each is None else each.float() for each in (bias, plus))
        return _product(x.float(), weight.float(), bias, plus).to(x.dtype)
    if plus is None:
        return functional.linear(x, weight, bias)
    return torch.addmm(plus if bias is None else plus + bias, x, weight.T)


def _weight_for(layer: Any, x: Tensor, *, transposed: bool) -> Tensor:
    weight = plain_weight(layer)
    assert weight is not None
    weight, copies = weight.T if transposed else weight, _copies.get(layer)
    if copies is None or not _fits_onednn(x):
        return weight.to(x.dtype)
    # A model that was loaded under `torch.inference_mode` counts no changes.
    form, state = (x.dtype, transposed), (weight.data_ptr(), 0 if weight.is_inference() else weight._version)
    if form not in copies or copies[form][0] != state:
        copies[form] = state, torch.ops.mkldnn._reorder_linear_weight(weight.to(x.dtype).contiguous(), _USUAL_ROWS)
    return copies[form][1]


class _FrozenLinear(torch.autograd.Function):
    """It saves no weight for the backward pass, so a rounded one lasts no longer than its product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Any, plus: Tensor | None) -> Tensor:
        ctx.layer = layer
        bias = None if layer.bias is None else layer.bias.to(x.dtype)
        return _product(x, _weight_for(layer, x, transposed=False), bias, plus)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        to_x = None
        if ctx.needs_input_grad[0]:
            to_x = _product(grad.contiguous(), _weight_for(ctx.layer, grad, transposed=True))
        return to_x, None, grad if ctx.needs_input_grad[2] else None


class _CpuLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None, frozen: tuple[int, int]
    ) -> Tensor:
        ctx.save_for_backward(x[:, frozen[1] :].contiguous() if ctx.needs_input_grad[1] else None, weight)
        ctx.frozen = frozen
        return _product(x, weight, bias, plus)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        to_x = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        to_weight = None
        if x is not None:
            rows, columns = ctx.frozen
            part = grad[:, rows:].contiguous()
            # oneDNN copies a transposed first operand, so that one is the narrower.
            to_weight = _product(part.T, x.T) if part.shape[1] < x.shape[1] else _product(x.T, part.T).T
            to_weight = functional.pad(to_weight, (columns, 0, rows, 0))
        return to_x, to_weight, None, grad if ctx.needs_input_grad[3] else None, None
