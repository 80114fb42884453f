"""Where each task's files come from, and the fingerprints of their content."""

import gzip
import hashlib
import io
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.batches import batched_tasks
from pipeline_lib.spec.columns import column_key
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.models import HUB_ID
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.revisions import revised
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.shipped_tasks import (
    BATCHED,
    BenchmarkTask,
    GlossTask,
    IntentTask,
    PublishedTask,
    SuperNITask,
    TraceTask,
    shipped_batches,
    shipped_names,
    shipped_task,
)
from pipeline_lib.spec.sightings import Sightings

UPSTREAM = "https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8"
UPSTREAMS = {
    benchmark: f"https://raw.githubusercontent.com/{place}"
    for benchmark, place in {
        "superni": "circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI",
        "trace": "Artificer-AI-Lab/MoRAM/05c3d61ce0ec2c5ed5b341fcb684aab8a624fea7/TRACE/data/LLM-CL-Benchmark/"
        "LLM-CL-Benchmark_500",
        "banking77": "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data",
    }.items()
}
"""What the folder of that name in a mirror stands for."""
INSTRUCTIONS_BLOB_ID = "85839fc520e2ba716dd5f5b22aa104bf0b9ad42f"
MAX_FILE_BYTES = 2**30
_NOT_FOR_TRAINING = {"train", "test", "dataset", "drop_overlap", "metric"}
_GZIP = b"\x1f\x8b"


class SourceFile(Schema):
    locations: tuple[str, ...]
    """A path, or URLs to try in turn."""
    blob_id: str | None = None
    """Git's id of the expected content. Unknown for a URL mirror, since planning uses no network."""
    text_id: str | None = None
    """For a user's own file, an id that ignores its line ends."""
    unpacked_id: str | None = None
    """For a file that is packed with gzip, the id of what it holds."""


class Source(Schema):
    """All that fetching a task needs."""

    name: str
    definition: PublishedTask | GlossTask | OwnTask
    files: dict[str, SourceFile]
    """By role. A role that starts with `test` has no bearing on training."""
    train_fingerprint: str
    """Changes with whatever changes the training rows or the prompt, and with nothing else."""
    test_fingerprint: str
    grows: bool = False
    """Whether its task is a batch of the class-incremental scenario."""
    batch: int | None = None
    """Which of its definition's batches it is, from 1."""

    @property
    def whole_name(self) -> str:
        """The name of the task of which it is a batch, or else its own."""
        return self.name.removesuffix(f"-{self.batch}") if self.batch else self.name

    @property
    def max_answer_tokens(self) -> int | None:
        """The task's own limit, if it is known before its rows are read."""
        definition = self.definition
        return definition.max_answer_tokens if isinstance(definition, SuperNITask | TraceTask | OwnTask) else None

    @property
    def is_written(self) -> bool:
        return self.metric != "accuracy"

    @property
    def in_benchmark(self) -> bool:
        return isinstance(self.definition, PublishedTask)

    @property
    def metric(self) -> str:
        """It is no part of a fingerprint, so that another metric reruns no model."""
        definition = self.definition
        if isinstance(definition, OwnTask):
            return (definition.metric or "rouge_l") if definition.target else "accuracy"
        return definition.metric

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
    name: str,
    own_tasks: Mapping[str, OwnTask],
    data_source: str | None,
    sightings: Sightings | None = None,
    *,
    grows: bool = False,
) -> Source:
    """`grows` makes a task with labels a batch of the class-incremental scenario."""
    definition, batch = _definition(name, own_tasks)
    files: dict[str, SourceFile] = {}
    for_test: object = None
    if isinstance(definition, OwnTask):
        files, grows = _own_files(definition, sightings), grows and not definition.target
        targets = definition.target and tuple(map(column_key, definition.target))
        departures = definition.model_copy(
            update={"label": column_key(definition.label), "target": targets}
        ).departures()
        settings = {key: value for key, value in departures.items() if key not in _NOT_FOR_TRAINING and value != {}}
        on_hub = None if files else definition.dataset
        for_train: object = (json.dumps(settings), on_hub, definition.dataset and definition.train, not definition.test)
        for_test, code = (definition.dataset and definition.test, definition.drop_overlap), revised("own")
    else:
        if not isinstance(definition, GlossTask):
            files = _benchmark_files(definition, data_source, sightings)
        for_train = definition.model_dump_json(exclude={"blob_ids", "metric"}, exclude_defaults=True)
        code, grows = revised("benchmark" if files else "glosses"), grows and definition.metric == "accuracy"
    contents = {role: _content_id(file) for role, file in files.items()}
    marks = [*([f"batch {batch}"] if batch else []), *(["grows"] if grows else [])]
    train, test = fingerprints(for_train, for_test, contents, *code, *marks)
    return Source(
        name=name,
        definition=definition,
        files=files,
        train_fingerprint=train,
        test_fingerprint=test,
        grows=grows,
        batch=batch,
    )


def _definition(name: str, own_tasks: Mapping[str, OwnTask]) -> tuple[PublishedTask | GlossTask | OwnTask, int | None]:
    batched, whole = batched_tasks(own_tasks), name.rpartition("-")[0]
    if name in batched:
        raise UserError(
            f"task {name!r} is divided into batches. Name the batches that you want, from {batched[name][0]} to "
            f"{batched[name][-1]}"
        )
    if name in own_tasks:
        return own_tasks[name], None
    if name in batched.get(whole, ()):
        return own_tasks.get(whole) or shipped_task(whole), batched[whole].index(name) + 1
    # A user's task of a shipped name hides that task's batches too.
    shipped = [task for task in shipped_names() if task not in shipped_batches() or BATCHED not in own_tasks]
    if name not in shipped:
        raise UserError(unknown("task", name, dict.fromkeys([*own_tasks, *chain(*batched.values()), *shipped])))
    return shipped_task(name), None


def _content_id(file: SourceFile) -> object:
    """A URL counts the same whether or not its server packs the file."""
    return file.text_id or file.blob_id or [url for url in file.locations if not url.endswith(".gz")]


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


def unpack(content: bytes, where: str) -> bytes:
    if not content.startswith(_GZIP):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while stream.read(2**20):  # measured first, so that an oversized file never fills the memory
                refuse_oversized(stream.tell(), f"{where}, when partly unpacked,")
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{where} is a damaged gzip file: {error}. Copy or download it again") from None


def refuse_oversized(size: int, where: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{where} holds {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}: keep fewer rows")


def upstream_blob_ids(task: PublishedTask) -> dict[str, str]:
    instructions = {"instructions": INSTRUCTIONS_BLOB_ID} if isinstance(task, BenchmarkTask) else {}
    return instructions | {str(role): blob for role, blob in task.blob_ids.items()}


def _look(path: Path, sightings: Sightings | None, describe: Callable[[], Any]) -> Any:
    return sightings.look(path, describe) if sightings else describe()


def _local_file(path: Path) -> dict[str, Any]:
    content = read_local(path)
    # In a binary file, which always holds a NUL, those bytes may be data.
    text = content if b"\0" in content else re.sub(rb"\r\n?", b"\n", content).removeprefix(BOM_UTF8).rstrip(b"\n")
    unpacked = {"unpacked_id": blob_id(unpack(content, str(path)))} if content.startswith(_GZIP) else {}
    return {"locations": [str(path)], "blob_id": blob_id(content), "text_id": blob_id(text), **unpacked}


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
        is_trained = task.train and task.train.partition("[")[0] in words
        role = "test" if task.test in words and not is_trained else "train"
        files[f"{role}/{inside}"] = SourceFile(**file)
    return files


def _dataset_files(folder: Path) -> dict[str, Any]:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    shown = {inside: path for inside, path in files.items() if not any(part.startswith(".") for part in inside.parts)}
    return {str(inside): _local_file(path) for inside, path in shown.items()}


def _places(task: PublishedTask) -> dict[str, list[str]]:
    """The paths in a mirror at which each file may be."""
    if isinstance(task, IntentTask):
        return {role: [f"{task.benchmark}/{role}.csv"] for role in task.blob_ids}
    if isinstance(task, SuperNITask | TraceTask):
        return {role: [f"{task.benchmark}/{task.folder}/{role}.json"] for role in task.blob_ids}
    places = {str(role): [f"CL_Benchmark/{task.folder}/{role}.json"] for role in task.blob_ids}
    return places | {"instructions": ["configs/instruction_config.json", "instruction_config.json"]}


def _upstream_url(place: str) -> str:
    top, _, rest = place.partition("/")
    return f"{UPSTREAMS[top]}/{rest}" if top in UPSTREAMS else f"{UPSTREAM}/{place}"


def _benchmark_files(
    task: PublishedTask, data_source: str | None, sightings: Sightings | None
) -> dict[str, SourceFile]:
    places = {role: [*paths, *(f"{path}.gz" for path in paths)] for role, paths in _places(task).items()}
    root = data_source or UPSTREAM
    if root.rstrip("/") == UPSTREAM:
        return {
            role: SourceFile(locations=(_upstream_url(places[role][0]),), blob_id=blob)
            for role, blob in upstream_blob_ids(task).items()
        }
    if is_url(root):
        return {
            role: SourceFile(locations=tuple(f"{root.rstrip('/')}/{path}" for path in paths))
            for role, paths in places.items()
        }
    folder, top = Path(root).expanduser(), places["train"][0].partition("/")[0]
    files = {}
    for role, paths in places.items():
        candidates = [folder / path for path in paths]
        found = [path for path in candidates if path.is_file()]
        seen = found or [path for path in candidates if sightings and sightings.last_seen(path)]
        if not (seen or (folder / top).is_dir()):
            raise UserError(f"data_source {root!r} is neither an http(s) URL nor a folder that holds {top}/")
        path = (seen or candidates)[0]
        file = _look(path, sightings, partial(_local_file, path))
        # Scores under a benchmark's name depend on its exact bytes, which tell upstream's file from a substitute.
        files[role] = SourceFile(**file | {"text_id": file.get("unpacked_id")})
    return files
