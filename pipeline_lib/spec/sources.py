"""Where each task's files come from, and the fingerprints of their content."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.own_task import OwnTask, column_key
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.shipped_tasks import BenchmarkTask, GlossTask, shipped_names, shipped_task

UPSTREAM = "https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8"
INSTRUCTIONS_BLOB_ID = "85839fc520e2ba716dd5f5b22aa104bf0b9ad42f"
MAX_FILE_BYTES = 2**30


class SourceFile(Schema):
    locations: tuple[str, ...]
    """A path, or URLs to try in turn."""
    blob_id: str | None = None
    """Git's id of the expected content. Unknown for a URL mirror, since planning uses no network."""


class Source(Schema):
    """All that fetching a task needs."""

    name: str
    definition: BenchmarkTask | GlossTask | OwnTask
    files: dict[str, SourceFile]
    """By role. A role that starts with `test` has no bearing on training."""
    train_fingerprint: str
    """Changes with whatever changes the training rows or the prompt, and with nothing else."""
    test_fingerprint: str

    @property
    def needs_wordnet(self) -> bool:
        return isinstance(self.definition, GlossTask)


def resolve_source(name: str, own_tasks: Mapping[str, OwnTask], data_source: str | None) -> Source:
    if name not in own_tasks and name not in shipped_names():
        raise UserError(unknown("task", name, [*own_tasks, *shipped_names()]))
    definition = own_tasks[name] if name in own_tasks else shipped_task(name)
    files: dict[str, SourceFile] = {}
    for_test: object = None
    if isinstance(definition, OwnTask):
        files = _own_files(definition)
        spelt_alike = definition.model_copy(update={"label": column_key(definition.label)})
        settings = spelt_alike.model_dump_json(exclude={"train", "test", "dataset", "drop_overlap"})
        on_hub = None if files else definition.dataset
        for_train: object = (settings, on_hub, definition.dataset and definition.train, definition.test is None)
        for_test = (definition.dataset and definition.test, definition.drop_overlap)
    else:
        if isinstance(definition, BenchmarkTask):
            files = _benchmark_files(definition, data_source)
        for_train = definition.model_dump_json(exclude={"blob_ids"}, exclude_defaults=True)
    contents = {role: file.blob_id or file.locations for role, file in files.items()}
    train = digest(for_train, {role: content for role, content in contents.items() if not role.startswith("test")})
    test = digest(train, for_test, contents)
    return Source(name=name, definition=definition, files=files, train_fingerprint=train, test_fingerprint=test)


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


def _local_file(path: Path) -> SourceFile:
    path = path.expanduser()
    return SourceFile(locations=(str(path),), blob_id=blob_id(read_local(path)))


def _own_files(task: OwnTask) -> dict[str, SourceFile]:
    if task.dataset is None:
        paths = {"train": task.train, "test": task.test}
        return {role: _local_file(Path(path)) for role, path in paths.items() if path}
    folder = Path(task.dataset).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@\S+)?", task.dataset):
            raise UserError(f"dataset {task.dataset!r} is neither a folder nor a Hub id such as stanfordnlp/imdb")
        return {}
    files = {}
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in inside.parts):
            # `datasets` assigns a file to the split that its path names.
            words = re.split(r"[\W_]", str(inside))
            role = "test" if task.test in words and task.train.partition("[")[0] not in words else "train"
            files[f"{role}/{inside}"] = _local_file(path)
    return files


def _benchmark_files(task: BenchmarkTask, data_source: str | None) -> dict[str, SourceFile]:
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
    if not (folder / "CL_Benchmark").is_dir():
        raise UserError(f"data_source {root!r} is neither an http(s) URL nor a folder that holds CL_Benchmark/")
    return {
        role: _local_file(next((folder / path for path in paths if (folder / path).is_file()), folder / paths[0]))
        for role, paths in places.items()
    }
