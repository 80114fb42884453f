"""Holds a store to what a URL mirror or a Hub dataset had when the store first fetched it."""

from collections.abc import Callable
from functools import partial

from filelock import FileLock

from pipeline_lib.data.download import read_verified
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.spec.identity import GIT_ID, digest
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.sources import Source, SourceFile, blob_id
from pipeline_lib.spec.store import Store


def pinned_source(source: Source, part: str, store: Store) -> Source:
    """The source, with a git id for all that this part reads."""
    definition = source.definition
    if isinstance(definition, OwnTask) and definition.dataset and not source.files:
        name, _, revision = definition.dataset.partition("@")
        commit = _pinned(store, definition.dataset, partial(_hub_commit, name, revision))
        return source.model_copy(update={"definition": definition.model_copy(update={"dataset": f"{name}@{commit}"})})
    # The training file decides which labels a batch has.
    other_part = "test" if part == "train" else None if source.batch else "train"
    unpinned = {role: file for role, file in source.files.items() if file.blob_id is None and role != other_part}
    files = {
        role: file.model_copy(update={"blob_id": _pinned(store, file.locations[0], partial(_content_id, file))})
        for role, file in unpinned.items()
    }
    return source.model_copy(update={"files": source.files | files})


def _pinned(store: Store, place: str, look_up: Callable[[], str]) -> str:
    pin = store.sources / f"{digest(place)}.pin"
    pin.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(pin.with_suffix(".lock")):  # a task's two splits are fetched side by side
        if not (pin.is_file() and GIT_ID.fullmatch(pin.read_text())):
            write_text(pin, look_up())
        return pin.read_text()


def _content_id(file: SourceFile) -> str:
    return blob_id(read_verified(file))


def _hub_commit(name: str, revision: str) -> str:
    from huggingface_hub import dataset_info

    if GIT_ID.fullmatch(revision):
        return revision
    try:
        return str(dataset_info(name, revision=revision or None).sha)
    except Exception as error:  # a missing network, login or dataset each raises its own kind
        raise UserError(f"cannot load dataset {name}: {error}") from None
