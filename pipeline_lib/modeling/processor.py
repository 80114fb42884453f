"""What this CPU computes fastest. Nothing is asked of it before the first use."""

from functools import cache

import torch


def has_onednn() -> bool:
    """PyTorch gives fp32 products to MKL, which runs at half of oneDNN's rate on AMD processors."""
    return bool(torch.backends.mkldnn.enabled) and _has_avx()


def has_fast_bf16() -> bool:
    """Whether bf16 products run at twice the rate of fp32 ones, or more.

    That takes AMD's AVX512-BF16, from Zen 4 on, or Intel's AMX. Intel's AVX512-BF16 is little faster than its fp32.
    """
    return has_onednn() and _bf16_unit() is not None


def keeps_fp32_when_allowed_bf16() -> bool:
    """Allowing bf16 is PyTorch's only way to send batched fp32 products to oneDNN, which takes it up only on AMX."""
    return has_onednn() and _bf16_unit() == "avx512"


@cache
def _has_avx() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def _bf16_unit() -> str | None:
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():  # this follows ONEDNN_MAX_CPU_ISA
        return None
    features = torch.cpu.get_capabilities()
    if features.get("amx_bf16"):
        return "amx" if torch.cpu._init_amx() else None
    return "avx512" if features.get("avx512_bf16") and features.get("sse4a") else None  # only AMD has SSE4a
