"""Names a base model without loading it."""

import hashlib
import re
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import STORE, digest, slug
from pipeline_lib.spec.schema import Schema

MODEL_FILES = ("*.json", "*.model", "*.txt", "*.safetensors", "pytorch_model*.bin")
_PROBES, _PROBE_BYTES = 256, 4096


class ModelRef(Schema):
    name: str
    """As the config spells it."""
    key: str
    is_folder: bool

    @property
    def pin(self) -> Path:
        """Records the Hub commit that this working folder first fetched; every later stage uses the same."""
        return STORE / "models" / f"{self.key}.revision"


def resolve_model(name: str) -> ModelRef:
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        files = sorted({file for pattern in MODEL_FILES for file in folder.glob(pattern)})
        identity = digest([(file.name, _probe(file)) for file in files])
        return ModelRef(name=name, key=f"{slug(folder.resolve().name)}-{identity}", is_folder=True)
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@\S+)?", name):
        raise UserError(
            f"model {name!r} is neither a folder with a config.json nor a Hub id such as google-t5/t5-small"
        )
    return ModelRef(name=name, key=f"{slug(name.split('/')[-1])}-{digest(name)}", is_folder=False)


def _probe(file: Path) -> str:
    """Hash a small file whole. Weights are read at even intervals, since every job plans the experiment anew."""
    size = file.stat().st_size
    if size < 2**24:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    probes = hashlib.sha256(str(size).encode())
    with file.open("rb") as stream:
        for offset in range(0, size, size // _PROBES):
            stream.seek(offset)
            probes.update(stream.read(_PROBE_BYTES))
    return probes.hexdigest()
