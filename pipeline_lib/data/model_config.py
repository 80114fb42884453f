"""What a model's `config.json` says about it. The common types need no import of transformers, and so none of torch."""

import json
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError

COMMON_TYPES = {
    "t5": ("t5", "mt5", "umt5", "bart"),
    "llama": (
        *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "smollm3"),
        *("gemma", "gemma2", "gemma3", "gemma3_text", "phi", "phi3", "olmo2", "granite", "lfm2", "falcon"),
        *("gpt2", "gpt_neo", "gpt_neox", "gpt_oss", "gptj", "bloom", "opt"),
    ),
    "encoder": ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"),
}
"""By family. It only saves time: transformers is asked about any other type."""

_WHAT_RUNS = (
    "cgcl runs causal language models, such as Qwen3 and GPT-2, encoder-decoders, such as Flan-T5, "
    "and BERT-type encoders"
)


def read_config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


def model_family(folder: Path) -> str:
    """`t5` for an encoder-decoder, `llama` for a causal model and `encoder` for a BERT type. Others are refused."""
    config = read_config(folder)
    for family, types in COMMON_TYPES.items():
        if config.get("model_type") in types and not (family == "encoder" and config.get("is_decoder")):
            return family
    return _family_in_transformers(folder, config)


def _family_in_transformers(folder: Path, config: dict[str, Any]) -> str:
    from transformers.models.auto import CONFIG_MAPPING
    from transformers.models.auto import modeling_auto as auto

    kind = config.get("model_type", "")
    if kind not in CONFIG_MAPPING:
        what = "needs code from its own repository" if "auto_map" in config else "transformers does not know"
    elif (full := CONFIG_MAPPING[kind].from_dict(config)).is_encoder_decoder:
        if kind in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
            return "t5"
        what = "does not turn text into text"
    elif kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(full, "is_decoder", False):
        return "encoder"
    elif kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "llama"
    else:
        what = "does not turn text into text"
    raise UserError(f"the model in {folder} is of type {kind!r}, which {what}. {_WHAT_RUNS}")
