"""`torch`, imported at its first use, so that planning can read a method's settings without loading it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
else:

    class _DeferredTorch:
        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("torch"), name)

    torch = _DeferredTorch()

__all__ = ["torch"]
