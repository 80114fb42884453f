"""The device of this process, and its place among the job's ranks."""

import ctypes
import os
import platform
import resource
import sys
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.metadata import version
from typing import TYPE_CHECKING, Final, Literal, NoReturn, Self, TypeVar

import torch
from torch import distributed

from pipeline_lib.errors import UserError
from pipeline_lib.modeling.processor import has_fast_bf16
from pipeline_lib.spec.records import Machine
from pipeline_lib.spec.settings import Device, Precision

if TYPE_CHECKING:
    from pipeline_lib.modeling.backbone import Backbone

MIXED: Final = "bf16-mixed"
"""What `auto` becomes on a CPU with fast bf16: an fp32 model, whose products are rounded in training."""
RunPrecision = Literal["fp32", "bf16", "bf16-mixed"]

_Value = TypeVar("_Value")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Each pass has new shapes, and old kernels pin freed memory in place. A training pass needs up to 200.
_CACHED_KERNELS = "256"


@dataclass(frozen=True)
class Devices:
    device: torch.device
    precision: RunPrecision
    rank: int = 0
    ranks: int = 1
    may_mix: bool = False
    """Whether `auto` still waits to see the model."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def fitted_to(self, backbone: "Backbone") -> Self:
        """Settle the precision now that the model is known, and tell the model how it may answer."""
        gains = (self.may_mix or self.precision == MIXED) and backbone.gains_from_bf16
        backbone.drafts_in_bf16 = gains and backbone.is_packed and has_fast_bf16()
        return replace(self, precision=MIXED if gains else self.precision, may_mix=False)

    def gather(self, value: _Value) -> list[_Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.ranks
        if self.ranks > 1:
            distributed.all_gather_object(values, value)
        return values

    def agreed(self, value: _Value) -> _Value:
        """The first rank's value, on every rank."""
        return self.gather(value)[0]

    def total(self, values: torch.Tensor) -> torch.Tensor:
        if self.ranks > 1:
            distributed.all_reduce(values)
        return values

    def finish(self) -> None:
        """End a job together: if a rank left early and failed on its way out, torchrun would kill the writer."""
        if self.ranks > 1:
            self.gather(None)

    def peak_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def describe(self) -> Machine:
        return Machine(
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            ranks=self.ranks,
            precision=self.precision,
            peak_memory_bytes=max(self.gather(self.peak_memory())),
            versions={"python": platform.python_version()}
            | {name: version(name) for name in ("cgcl", "torch", "transformers", "tokenizers")},
        )


def open_devices(wanted: Device, precision: Precision | RunPrecision, *, alone: bool = False) -> Devices:
    """Take this process's device and, unless `alone`, join the other ranks if torchrun started some."""
    rank, ranks, local = (0 if alone else int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    on_gpu = wanted == "cuda" or (wanted == "auto" and torch.cuda.is_available())
    if on_gpu:
        if local >= torch.cuda.device_count() or not torch.cuda.is_available():
            raise UserError(
                f"this job needs the GPU with index {local}, but PyTorch {torch.__version__} can use "
                f"{torch.cuda.device_count()} GPU(s). Check the driver with `cgcl doctor`, or set `device: cpu`. "
                f"{advice_on_builds()}"
            )
        torch.cuda.set_device(local)
        run_kernel(torch.device("cuda", local))
        if precision == "bf16" and not has_bf16():
            raise UserError(
                f"precision is bf16, which the {torch.cuda.get_device_name(local)} lacks, as do all NVIDIA cards "
                "before Ampere. Set precision to fp32, or ask for a newer card"
            )
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours always differ
    else:
        _keep_freed_memory()
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, _CACHED_KERNELS)
    if ranks > 1 and not distributed.is_initialized():
        # Ranks may wait long while another job computes something that they share.
        distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(hours=2))
    may_mix = precision == "auto" and not on_gpu and has_fast_bf16()
    if precision == "auto":
        precision = "bf16" if on_gpu and has_bf16() else "fp32"
    elif precision == MIXED and on_gpu:  # a run that began on a CPU keeps its fp32 model
        precision = "fp32"
    device = torch.device("cuda", local) if on_gpu else torch.device("cpu")
    return Devices(device, precision, rank, max(ranks, 1), may_mix)


def exit_rank() -> NoReturn:
    """End a rank whose work has succeeded, without Python's own shutdown.

    Gloo's threads may still be freeing the last exchange's tensors, and they abort a process that is shutting down.
    """
    if distributed.is_initialized():
        distributed.destroy_process_group()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def has_bf16() -> bool:
    """Of the current GPU."""
    return torch.cuda.is_bf16_supported(including_emulation=False)


def run_kernel(device: torch.device) -> None:
    """PyTorch lists a card even if its build holds no code for it, and fails only at the first kernel."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"PyTorch {torch.__version__} cannot compute on {device}: {cause}. Unless another program is using the "
            f"GPU, this build of PyTorch does not support it. {advice_on_builds()}"
        ) from None


def advice_on_builds() -> str:
    if torch.version.hip:
        return "Your ROCm build of PyTorch must support this card, and you need access to /dev/kfd"
    release = torch.__version__.partition("+")[0]
    return (
        "For NVIDIA cards from the V100 to the H200, take the CUDA 12.6 build: "
        f"`pip install torch=={release}+cu126 --index-url https://download.pytorch.org/whl/cu126`. "
        "Blackwell cards need PyPI's CUDA 13 build and a driver for it, and AMD cards a ROCm build"
    )


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faulting it in again costs as much as computing it."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)
