"""Dropout and norms, in as few passes over memory as PyTorch allows on the device."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_DRAWN_AHEAD = 2**23


def dropout(x: Tensor, rate: float, *, plus: Tensor | None = None) -> Tensor:
    if plus is not None and plus.dtype != x.dtype:
        return plus + dropout(x, rate)
    if rate and x.is_cpu:
        return _CpuDropout.apply(x, rate, plus)
    dropped = functional.dropout(x, rate) if rate else x
    return dropped if plus is None else dropped + plus


class _CpuDropout(torch.autograd.Function):
    """On a CPU, PyTorch's own mask costs more than the product before it. This one takes 16 random bits an entry.

    Beside bf16 products even that is slow, so there a mask is a stretch of one long draw, from a random start.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, plus: Tensor | None) -> Tensor:
        # Seeded from PyTorch's stream, so that manual_seed and gradient checkpointing govern it.
        seed, count = int(torch.randint(2**62, ())), x.numel()
        if x.dtype == torch.bfloat16 and count <= _DRAWN_AHEAD // 2:
            start = seed % (_DRAWN_AHEAD - count)
            kept = _long_draw(rate)[start : start + count].view(x.shape)
        else:
            kept = _draw(seed, count, rate).view(x.shape)
        ctx.save_for_backward(kept)
        ctx.rate = rate
        return _masked(x, kept, rate, plus)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor | None]:
        return _masked(grad, ctx.saved_tensors[0], ctx.rate, None), None, grad if ctx.needs_input_grad[2] else None


def _draw(seed: int, count: int, rate: float) -> Tensor:
    bits = np.random.SFC64(seed).random_raw(-(-count // 4)).view(np.uint16)
    return torch.from_numpy((bits[:count] >= round(rate * 2**16)).view(np.uint8))


@lru_cache(maxsize=4)
def _long_draw(rate: float) -> Tensor:
    return _draw(0, _DRAWN_AHEAD, rate).bfloat16()


def _masked(x: Tensor, kept: Tensor, rate: float, plus: Tensor | None) -> Tensor:
    factors = kept.to(x.dtype)
    spare = None if factors is kept else factors
    return torch.addcmul(x.new_zeros(()) if plus is None else plus, x, factors, value=1 / (1 - rate), out=spare)


def rms_norm(layer: Any, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The result has the precision `dtype`, or else that of `x`."""
    if x.is_cpu and layer.weight.dtype == torch.float32:
        return _CpuRmsNorm.apply(x.float(), layer.weight, layer.variance_epsilon).to(dtype or x.dtype)
    return functional.rms_norm(x, x.shape[-1:], layer.weight, layer.variance_epsilon)


class _CpuRmsNorm(torch.autograd.Function):
    """PyTorch fuses this only on GPUs; written out with a frozen weight, it needs half the passes over memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, weight, scale = ctx.saved_tensors
        grad = grad * weight
        along_x = (grad * x).mean(-1, keepdim=True).mul_(scale.square())
        return grad.addcmul_(x, along_x, value=-1).mul_(scale), None, None


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Layouts are worked out on the host and sent without waiting for the device."""
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)
