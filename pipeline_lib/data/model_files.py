"""Fetches a base model into the user's cache, and finds it there without a network."""

from pathlib import Path

from pipeline_lib.data.encoder_config import ENCODER_FILES
from pipeline_lib.data.model_config import model_family
from pipeline_lib.data.model_weights import WEIGHTS, stored_parameters, weight_files
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.spec.models import ModelRef

_SMALL_FILES = ("*.json", "*.model", "*.txt", "*.jinja")
_TOKENIZERS = (("tokenizer.json",), ("*.model",), ("vocab.json", "merges.txt"), ("vocab.txt",))


def fetch_model(model: ModelRef) -> None:
    """Fetch the model, and pin this working folder to the commit it got."""
    folder = obtain_model(model)
    if not model.is_folder:
        write_text(model.pin, folder.name)


def obtain_model(model: ModelRef, revision: str | None = None) -> Path:
    """The model's folder, downloaded first if the cache lacks it."""
    folder = _local_folder(model, revision) or _download(model, revision)
    is_encoder = model_family(folder) == "encoder"
    what, patterns = ("pooling settings", ENCODER_FILES) if is_encoder else ("chat template", ("*.jinja",))
    if not (model.is_folder or all(any(folder.glob(pattern)) for pattern in patterns)):
        _fetch_small_files(model, folder, what, patterns)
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


def parameter_count(model: ModelRef) -> int:
    return stored_parameters(model_folder(model))


def _hub_name(model: ModelRef, revision: str | None = None) -> tuple[str, str]:
    pinned = model.pin.read_text() if model.pin.exists() else None
    return model.repository, revision or pinned or model.revision or "main"


def _local_folder(model: ModelRef, revision: str | None = None) -> Path | None:
    if model.is_folder:
        folder = Path(model.name).expanduser()
        if not weight_files(folder):
            raise UserError(f"the model folder {folder} is missing, or lacks its weights ({' or '.join(WEIGHTS)})")
        return folder
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _hub_name(model, revision)
    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_tokenizer = any(all(any(folder.glob(name)) for name in names) for names in _TOKENIZERS)
    return folder if has_tokenizer and weight_files(folder) else None


def _fetch_small_files(model: ModelRef, folder: Path, what: str, patterns: tuple[str, ...]) -> None:
    """Another program may have cached the model without them. A commit's list of files is cached after one call."""
    from huggingface_hub import errors, snapshot_download, utils

    repository, _ = _hub_name(model)
    wanted = [*patterns, "config.json"]  # the library warns if no file matches
    nested = None if any("/" in pattern for pattern in patterns) else "*/*"
    try:
        with utils.disable_progress_bars():
            snapshot_download(repository, revision=folder.name, allow_patterns=wanted, ignore_patterns=nested)
    except errors.RevisionNotFoundError:  # the Hub has dropped this commit, so the cache holds all that is left of it
        pass
    except OSError as error:
        raise UserError(
            f"cannot fetch the {what} of model {model.name}: {error}\nOn a machine with a network and the same "
            f"HF_HOME, run: hf download {repository} --revision {folder.name} "
            + " ".join(f"--include '{pattern}'" for pattern in patterns)
        ) from None


def _download(model: ModelRef, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    repository, revision = _hub_name(model, revision)
    try:
        folder = Path(hf_hub_download(repository, "config.json", revision=revision)).parent
        model_family(folder)  # refuse another kind of model before gigabytes move
        for weights in WEIGHTS:
            patterns = [*_SMALL_FILES, weights]
            snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
            if weight_files(folder):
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
