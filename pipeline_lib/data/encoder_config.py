"""How a sentence encoder asks to be used, from the files that sentence-transformers saves beside it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError

ENCODER_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
)
_POOLINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class EncoderConfig:
    poolings: tuple[str, ...]
    prefix: str
    pools_prefix: bool
    max_tokens: int | None
    lowers_case: bool


def read_encoder_config(folder: Path) -> EncoderConfig:
    """A plain BERT has none of these files, and gets the mean over its tokens."""
    pooling = next(map(_read, sorted(folder.glob("*_Pooling/config.json"))), {})
    modes = pooling.get("pooling_mode") or [mode for key, mode in _POOLINGS.items() if pooling.get(key)] or "mean"
    poolings = (modes,) if isinstance(modes, str) else tuple(modes)
    if strays := set(poolings) - set(_POOLINGS.values()):
        raise UserError(
            f"the model in {folder} uses the pooling mode {min(strays)!r}, which cgcl does not support. Choose another "
            "model"
        )
    reading, general = _read(folder / "sentence_bert_config.json"), _read(folder / "config_sentence_transformers.json")
    prompts = {name.lower(): prompt for name, prompt in (general.get("prompts") or {}).items()}
    return EncoderConfig(
        poolings=poolings,
        prefix=prompts.get("classification") or prompts.get((general.get("default_prompt_name") or "").lower(), ""),
        pools_prefix=pooling.get("include_prompt", True),
        max_tokens=reading.get("max_seq_length"),
        lowers_case=reading.get("do_lower_case", False),
    )


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.is_file() else {}
