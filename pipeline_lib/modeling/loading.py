"""Loads a model's folder as a `Backbone`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from pipeline_lib.data.encoder_config import read_encoder_config
from pipeline_lib.data.model_config import model_family, read_config
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.encoder import Encoder
from pipeline_lib.modeling.general import General
from pipeline_lib.modeling.llama import Llama
from pipeline_lib.modeling.quantization import keep_differentiable, loading_options
from pipeline_lib.modeling.support import quantization_refusal, why_not_packed
from pipeline_lib.modeling.t5 import T5

_CLASSES = {"t5": "AutoModelForSeq2SeqLM", "llama": "AutoModelForCausalLM", "encoder": "AutoModel"}


def load_backbone(
    folder: Path,
    device: torch.device,
    dtype: torch.dtype,
    *,
    quantization: str | None = None,
    micro_batch_tokens: int | None = None,
    gradient_checkpointing: bool = False,
) -> Backbone:
    if model_family(folder) == "encoder":
        poolings = read_encoder_config(folder).poolings
        return Encoder(load_pretrained(folder, device, dtype), poolings, micro_batch_tokens)
    model = load_pretrained(folder, device, dtype, quantization)
    return as_backbone(model, micro_batch_tokens=micro_batch_tokens, gradient_checkpointing=gradient_checkpointing)


def model_class(folder: Path) -> Any:
    return getattr(transformers, _CLASSES[model_family(folder)])


def load_pretrained(folder: Path, device: torch.device, dtype: torch.dtype, quantization: str | None = None) -> Any:
    if reason := quantization_refusal(read_config(folder), quantization):
        raise UserError(reason)
    options = loading_options(quantization, device, dtype) if quantization else {}
    with _quiet_transformers():
        # Left to itself, transformers swaps layers for kernels that it fetches from the Hub.
        model, report = model_class(folder).from_pretrained(
            folder, dtype=dtype, use_kernels=False, trust_remote_code=False, output_loading_info=True, **options
        )
    # An encoder's pooler is never used, and many are saved without it.
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise UserError(f"the model in {folder} lacks {len(missing)} weights, such as {min(missing)}")
    keep_differentiable(model)
    return model if quantization else model.to(device)


def as_backbone(model: Any, *, general: bool = False, **options: Any) -> Backbone:
    """The packed path where it serves the model, unless `general` is asked for."""
    if general or why_not_packed(model.config.to_dict()):
        return General(model, **options)
    return (T5 if model.config.is_encoder_decoder else Llama)(model, **options)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its warnings about tied and unused weights are for a model's publisher. Missing weights are our own error."""
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
