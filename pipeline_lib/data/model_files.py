"""Fetches a base model into the user's cache, and finds it there without a network."""

import json
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.spec.models import ModelRef

FAMILIES = {"t5": "t5", "llama": "llama", "mistral": "llama", "qwen2": "llama"}
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def fetch_model(model: ModelRef) -> None:
    """Fetch the model, and pin this working folder to the commit it got."""
    folder = obtain_model(model)
    if not model.is_folder:
        write_text(model.pin, folder.name)


def obtain_model(model: ModelRef, revision: str | None = None) -> Path:
    """The model's folder, downloaded first if the cache lacks it."""
    folder = _local_folder(model, revision) or _download(model, revision)
    model_family(folder)
    return folder


def model_folder(model: ModelRef) -> Path:
    folder = _local_folder(model)
    if folder is None:
        repository, revision = _hub_name(model)
        raise UserError(
            f"model {model.name} is not in the Hugging Face cache, and compute jobs never download. On a machine "
            f"with a network and the same HF_HOME, start the workflow again or run: "
            f"hf download {repository} --revision {revision}"
        )
    return folder


def model_revision(model: ModelRef, folder: Path) -> str:
    return model.key if model.is_folder else folder.name


def model_family(folder: Path) -> str:
    model_type = _config(folder).get("model_type")
    if model_type not in FAMILIES:
        raise UserError(
            f"the model in {folder} is of type {model_type!r}. cgcl runs T5 (v1.0, v1.1, Flan) and LLaMA-type "
            f"decoders (Llama, Mistral, Qwen2, SmolLM), whose types are: {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]


def parameter_count(model: ModelRef) -> int:
    """Near enough to size a job: norms, biases and an untied output layer are left out."""
    folder = model_folder(model)
    config = _config(folder)
    if model_family(folder) == "t5":
        width = config["d_model"]
        attention = 4 * width * config["d_kv"] * config["num_heads"]
        feed_forward = (3 if "gated" in config.get("feed_forward_proj", "") else 2) * width * config["d_ff"]
        layers = config["num_layers"] * (3 * attention + 2 * feed_forward)
    else:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        attention = 2 * width * width * (heads + config.get("num_key_value_heads", heads)) // heads
        layers = config["num_hidden_layers"] * (attention + 3 * width * config["intermediate_size"])
    return layers + config["vocab_size"] * width


def _config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


def _hub_name(model: ModelRef, revision: str | None = None) -> tuple[str, str]:
    repository, _, named = model.name.partition("@")
    pinned = model.pin.read_text() if model.pin.exists() else None
    return repository, revision or pinned or named or "main"


def _local_folder(model: ModelRef, revision: str | None = None) -> Path | None:
    if model.is_folder:
        folder = Path(model.name).expanduser()
        if not _has_weights(folder):
            raise UserError(f"the model folder {folder} is missing, or lacks its weights ({' or '.join(_WEIGHTS)})")
        return folder
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _hub_name(model, revision)
    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_tokenizer = any(folder.glob("tokenizer.json")) or any(folder.glob("*.model"))
    return folder if has_tokenizer and _has_weights(folder) else None


def _has_weights(folder: Path) -> bool:
    for name in ("model.safetensors", "pytorch_model.bin"):
        index = folder / f"{name}.index.json"
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else [name]
        if all((folder / shard).exists() for shard in set(shards)):
            return True
    return False


def _download(model: ModelRef, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    repository, revision = _hub_name(model, revision)
    try:
        folder = Path(hf_hub_download(repository, "config.json", revision=revision)).parent
        model_family(folder)  # refuse another architecture before gigabytes move
        for weights in _WEIGHTS:
            patterns = ["*.json", "*.model", "*.txt", weights]
            snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
            if _has_weights(folder):
                return folder
    except errors.GatedRepoError:
        raise UserError(
            f"model {repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from None
    except (OSError, errors.EntryNotFoundError) as error:
        raise UserError(
            f"cannot fetch model {model.name}: {error}\nCheck its name and the network. A gated or private model "
            f"needs `hf auth login` or HF_TOKEN. Elsewhere, `hf download {repository}` fills the cache (HF_HOME)."
        ) from None
    raise UserError(f"model {model.name} has no PyTorch weights")
