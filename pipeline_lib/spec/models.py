"""Names a base model without loading it."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.files import cache_folder, write_text
from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.store import WORKING_STORE, Store

MODEL_FILES = ("*.json", "*_Pooling/config.json", "*.jinja", "*.model", "*.txt", "*.safetensors", "pytorch_model*.bin")
HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\S+)?")
LARGE_FILE_BYTES = 2**24


class ModelRef(Schema):
    name: str
    """As the config spells it."""
    key: str
    is_folder: bool
    store: Store = WORKING_STORE

    @property
    def repository(self) -> str:
        return self.name.partition("@")[0]

    @property
    def revision(self) -> str | None:
        """The branch, tag or commit that the name asks for, if it does."""
        return self.name.partition("@")[2] or None

    @property
    def pin(self) -> Path:
        """Records the Hub commit that this store first fetched; every later stage uses the same."""
        return self.store.models / f"{self.key}.revision"


@contextmanager
def naming_model(model: ModelRef) -> Iterator[None]:
    """Adds the model's name to any refusal."""
    try:
        yield
    except UserError as error:
        raise UserError(f"model {model.name}: {error}") from None


def resolve_model(name: str, store: Store = WORKING_STORE) -> ModelRef:
    """A folder's key is a hash of its files alone, so it may be moved or renamed."""
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        files = sorted({file for pattern in MODEL_FILES for file in folder.glob(pattern)})
        identity = digest([(file.name, _content_hash(file)) for file in files])
        return ModelRef(name=name, key=f"folder-{identity}", is_folder=True, store=store)
    if folder.exists() or not HUB_ID.fullmatch(name):
        raise UserError(
            f"model {name!r} is neither a folder with a config.json nor a Hub id such as google-t5/t5-small"
        )
    return ModelRef(name=name, key=f"{slug(name.split('/')[-1])}-{digest(name)}", is_folder=False, store=store)


def _content_hash(file: Path) -> str:
    """Every job plans the experiment anew, so a large file is hashed once for each change of its size or times."""
    about = file.stat()
    stamp = digest(file.name, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
    known = cache_folder() / "hashes" / stamp
    if known.is_file() and len(hashed := known.read_text()) == 64:
        return hashed
    with file.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256").hexdigest()
    if about.st_size >= LARGE_FILE_BYTES:
        with suppress(OSError):  # a cache that cannot be written only costs time
            write_text(known, hashed)
    return hashed
