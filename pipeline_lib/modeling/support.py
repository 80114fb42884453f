"""Which backbone a model gets, and what cannot run on it. Importing this loads no torch."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline_lib.data.model_config import model_family, read_config
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.settings import Training

PACKED_TYPES = ("t5", "llama", "mistral", "qwen2", "qwen3")
NO_PREFIX = (
    "key/value prefixes need an unquantised model with standard attention, of one of these types: "
    f"{', '.join(PACKED_TYPES)}"
)
ONLY_ENCODES = "is an encoder and cannot generate text"
_WIDE_WINDOW = 4096  # rows seldom outgrow it, and within its window sliding attention is ordinary attention


def why_not_packed(config: Mapping[str, Any], quantization: str | None = None) -> str | None:
    """What sends a model with this `config.json` to the general backbone, if anything does."""
    if config["model_type"] not in PACKED_TYPES:
        return f"is of type {config['model_type']}"
    if quantization or config.get("quantization_config"):
        return "is quantised"
    slides = config["model_type"] == "mistral" or config.get("use_sliding_window")
    if slides and (window := config.get("sliding_window")) and window < _WIDE_WINDOW:
        return f"uses sliding-window attention over {window} tokens"
    if config.get("per_layer_config") or config.get("is_causal") is False:
        return "has per-layer settings or non-causal attention"
    return None


def refusal(method: Declaration, model_folder: Path, train: Training) -> str | None:
    """Why the method cannot train this model, as far as `config.json` tells. `checks.check_model` finds the rest."""
    config = read_config(model_folder)
    if model_family(model_folder) == "encoder":
        if not method.runs_on_encoders:
            return (
                f"it {ONLY_ENCODES}, so {method.title} cannot run on it. Choose the method prototypes, or a language "
                "model"
            )
        return "quantisation is not supported for encoders. Remove train.quantization" if train.quantization else None
    if reason := quantization_refusal(config, train.quantization):
        return reason
    if method.needs_prefix and (reason := why_not_packed(config, train.quantization)):
        return f"{method.title} cannot run on a model that {reason}: {NO_PREFIX}. Choose another method or model"
    return None


def quantization_refusal(config: Mapping[str, Any], quantization: str | None) -> str | None:
    if quantization and config.get("quantization_config"):
        return "the model's weights are already quantised. Remove train.quantization"
    if quantization and not find_spec("bitsandbytes"):
        return f"train.quantization: {quantization} needs bitsandbytes. Install it with: pip install bitsandbytes"
    return None


def longest_row(config: Any, *, packed: bool) -> int | None:
    """The most tokens that a model with this loaded config reads, if there is a limit."""
    config = config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # a longer row would change the rotation of every row in its batch
        return rope["original_max_position_embeddings"]
    names = ["sliding_window"] * packed + ["max_position_embeddings", "max_seq_len"]
    return next((limit for name in names if (limit := getattr(config, name, None) or 0) > 0), None)
