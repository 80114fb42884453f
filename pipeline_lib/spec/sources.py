"""Where each task's files come from, and the fingerprints of their content."""

import hashlib
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.columns import column_key
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.models import HUB_ID
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.revisions import revised
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.shipped_tasks import BenchmarkTask, GlossTask, shipped_names, shipped_task
from pipeline_lib.spec.sightings import Sightings

UPSTREAM = "https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8"
INSTRUCTIONS_BLOB_ID = "85839fc520e2ba716dd5f5b22aa104bf0b9ad42f"
MAX_FILE_BYTES = 2**30
_PLACES = {"train", "test", "dataset", "drop_overlap"}


class SourceFile(Schema):
    locations: tuple[str, ...]
    """A path, or URLs to try in turn."""
    blob_id: str | None = None
    """Git's id of the expected content. Unknown for a URL mirror, since planning uses no network."""
    text_id: str | None = None
    """For a user's own file, an id that ignores its line ends."""


class Source(Schema):
    """All that fetching a task needs."""

    name: str
    definition: BenchmarkTask | GlossTask | OwnTask
    files: dict[str, SourceFile]
    """By role. A role that starts with `test` has no bearing on training."""
    train_fingerprint: str
    """Changes with whatever changes the training rows or the prompt, and with nothing else."""
    test_fingerprint: str
    grows: bool = False
    """Whether its task is a batch of the class-incremental scenario."""

    @property
    def is_written(self) -> bool:
        return self.metric != "accuracy"

    @property
    def in_benchmark(self) -> bool:
        return isinstance(self.definition, BenchmarkTask)

    @property
    def metric(self) -> str:
        """It is no part of a fingerprint, so that another metric reruns no model."""
        return "accuracy"

    @property
    def needs_wordnet(self) -> bool:
        return isinstance(self.definition, GlossTask)

    @property
    def is_split_by_us(self) -> bool:
        """Whether its test rows are held out from a user's one file."""
        return isinstance(self.definition, OwnTask) and self.definition.test is None

    def missing_file(self, part: str) -> str | None:
        """A file that reading this part needs, and that has been deleted since it was last used."""
        places = (
            file.locations[0] for role, file in self.files.items() if part == "test" or not role.startswith("test")
        )
        return next((place for place in places if not (is_url(place) or Path(place).is_file())), None)


def resolve_source(
    name: str, own_tasks: Mapping[str, OwnTask], data_source: str | None, sightings: Sightings | None = None
) -> Source:
    if name not in own_tasks and name not in shipped_names():
        raise UserError(unknown("task", name, [*own_tasks, *shipped_names()]))
    definition = own_tasks[name] if name in own_tasks else shipped_task(name)
    files: dict[str, SourceFile] = {}
    for_test: object = None
    if isinstance(definition, OwnTask):
        files = _own_files(definition, sightings)
        spelt_alike = definition.model_copy(update={"label": column_key(definition.label)})
        settings = {key: value for key, value in spelt_alike.departures().items() if key not in _PLACES and value != {}}
        on_hub = None if files else definition.dataset
        for_train: object = (json.dumps(settings), on_hub, definition.dataset and definition.train, not definition.test)
        for_test, code = (definition.dataset and definition.test, definition.drop_overlap), revised("own")
    else:
        if isinstance(definition, BenchmarkTask):
            files = _benchmark_files(definition, data_source, sightings)
        for_train = definition.model_dump_json(exclude={"blob_ids"}, exclude_defaults=True)
        code = revised("benchmark" if files else "glosses")
    contents = {role: file.text_id or file.blob_id or file.locations for role, file in files.items()}
    train, test = fingerprints(for_train, for_test, contents, *code)
    return Source(name=name, definition=definition, files=files, train_fingerprint=train, test_fingerprint=test)


def fingerprints(for_train: object, for_test: object, contents: Mapping[str, object], *code: str) -> tuple[str, str]:
    train = digest(for_train, {role: id_ for role, id_ in contents.items() if not role.startswith("test")}, *code)
    return train, digest(train, for_test, contents)


def blob_id(content: bytes) -> str:
    """What `git hash-object` prints."""
    hashed = hashlib.sha1(b"blob %d\0" % len(content))
    hashed.update(content)
    return hashed.hexdigest()


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def read_local(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UserError(f"there is no file {path}. Relative paths start at the working folder")
        refuse_oversized(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def refuse_oversized(size: int, where: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{where} holds {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}: keep fewer rows")


def upstream_blob_ids(task: BenchmarkTask) -> dict[str, str]:
    return {"instructions": INSTRUCTIONS_BLOB_ID} | {str(role): blob for role, blob in task.blob_ids.items()}


def _look(path: Path, sightings: Sightings | None, describe: Callable[[], Any]) -> Any:
    return sightings.look(path, describe) if sightings else describe()


def _local_file(path: Path) -> dict[str, Any]:
    content = read_local(path)
    # In a binary file, which always holds a NUL, those bytes may be data.
    text = content if b"\0" in content else re.sub(rb"\r\n?", b"\n", content).removeprefix(BOM_UTF8).rstrip(b"\n")
    return {"locations": [str(path)], "blob_id": blob_id(content), "text_id": blob_id(text)}


def _own_files(task: OwnTask, sightings: Sightings | None) -> dict[str, SourceFile]:
    if task.dataset is None:
        paths = {
            role: Path(path).expanduser() for role, path in {"train": task.train, "test": task.test}.items() if path
        }
        return {role: SourceFile(**_look(path, sightings, partial(_local_file, path))) for role, path in paths.items()}
    folder = Path(task.dataset).expanduser()
    if not (folder.is_dir() or (sightings and sightings.last_seen(folder))):
        if not HUB_ID.fullmatch(task.dataset):
            raise UserError(f"dataset {task.dataset!r} is neither a folder nor a Hub id such as stanfordnlp/imdb")
        return {}
    files = {}
    for inside, file in _look(folder, sightings, partial(_dataset_files, folder)).items():
        # `datasets` assigns a file to the split that its path names.
        words = re.split(r"[\W_]", inside)
        role = "test" if task.test in words and task.train.partition("[")[0] not in words else "train"
        files[f"{role}/{inside}"] = SourceFile(**file)
    return files


def _dataset_files(folder: Path) -> dict[str, Any]:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    shown = {inside: path for inside, path in files.items() if not any(part.startswith(".") for part in inside.parts)}
    return {str(inside): _local_file(path) for inside, path in shown.items()}


def _benchmark_files(
    task: BenchmarkTask, data_source: str | None, sightings: Sightings | None
) -> dict[str, SourceFile]:
    places = {str(role): [f"CL_Benchmark/{task.folder}/{role}.json"] for role in task.blob_ids}
    places["instructions"] = ["configs/instruction_config.json", "instruction_config.json"]
    root = data_source or UPSTREAM
    if root.rstrip("/") == UPSTREAM:
        return {
            role: SourceFile(locations=(f"{UPSTREAM}/{places[role][0]}",), blob_id=blob)
            for role, blob in upstream_blob_ids(task).items()
        }
    if is_url(root):
        return {
            role: SourceFile(locations=tuple(f"{root.rstrip('/')}/{path}" for path in paths))
            for role, paths in places.items()
        }
    folder = Path(root).expanduser()
    files = {}
    for role, paths in places.items():
        candidates = [folder / path for path in paths]
        found = [path for path in candidates if path.is_file()]
        seen = found or [path for path in candidates if sightings and sightings.last_seen(path)]
        if not (seen or (folder / "CL_Benchmark").is_dir()):
            raise UserError(f"data_source {root!r} is neither an http(s) URL nor a folder that holds CL_Benchmark/")
        path = (seen or candidates)[0]
        # Scores under a benchmark's name depend on its exact bytes, which tell upstream's file from a substitute.
        files[role] = SourceFile(**_look(path, sightings, partial(_local_file, path)) | {"text_id": None})
    return files
