"""Checks a method against a model's layers, which are built without weights."""

from pathlib import Path

import torch
from transformers import AutoConfig

from pipeline_lib.data.model_config import model_family, read_config
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.loading import model_class
from pipeline_lib.modeling.projections import choose_projections, find_projections
from pipeline_lib.modeling.support import longest_row, refusal, why_not_packed
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.settings import Training


def check_model(method: Declaration, model_folder: Path, train: Training, max_answer_tokens: int, tasks: int) -> None:
    """Refuse a method that could not take this model through so many tasks."""
    if reason := refusal(method, model_folder, train):
        raise UserError(reason)
    if model_family(model_folder) == "encoder":  # its rows are shortened to what it reads
        return
    loader, config = model_class(model_folder), AutoConfig.from_pretrained(model_folder)
    if method.uses_lora:
        with torch.device("meta"):
            model = loader.from_config(config)
        choose_projections(find_projections(model), getattr(method.settings, "target_modules", None))

    limit = longest_row(config, packed=not why_not_packed(read_config(model_folder), train.quantization))
    beside = method.soft_tokens(tasks) + (0 if config.is_encoder_decoder else max_answer_tokens)
    if limit and train.max_source_tokens + beside > limit:
        fix = (
            f"train.max_source_tokens to {limit - beside}" if limit > beside else "the soft prompts' or answers' length"
        )
        raise UserError(
            f"a row with its soft prompts and answer may take {train.max_source_tokens + beside} tokens, but the model "
            f"reads at most {limit}. Lower {fix}"
        )
