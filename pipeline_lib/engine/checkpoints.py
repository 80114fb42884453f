"""A checkpoint on disk. Importing this loads no torch.

Tensors named `past_*` only ever grow. Each stage writes what it added to them as one file, and links the earlier files
from the checkpoint before it. So a frozen block is stored once, and yet every folder is complete.
"""

from __future__ import annotations

import csv
import hashlib
import io
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.errors import UserError
from pipeline_lib.files import atomically
from pipeline_lib.spec.records import HISTORY_FILE, RECORD_FILE, WEIGHTS_FILE, StageRecord

if TYPE_CHECKING:
    from torch import Tensor, device

FROZEN = "past_"


def read_record(folder: Path) -> StageRecord:
    return StageRecord.read(folder / RECORD_FILE)


def checkpoint_in(folder: Path) -> Path | None:
    """`folder` is a stage's, or a checkpoint."""
    return next((place for place in (folder, folder / "checkpoint") if (place / RECORD_FILE).is_file()), None)


def may_be_replaced(folder: Path) -> bool:
    """Whether it is an empty folder, or a checkpoint with nothing else in it."""
    names = {file.name for file in folder.glob("*") if not file.match("frozen-*.safetensors")}
    return folder.is_dir() and (not names or {RECORD_FILE} <= names <= {RECORD_FILE, WEIGHTS_FILE, HISTORY_FILE})


def damaged_file(folder: Path, record: StageRecord) -> Path | None:
    """One that is missing or has another size than it was saved with."""
    sizes = {folder / name: size for name, size in record.files.items()}
    return next((file for file, size in sizes.items() if not file.is_file() or file.stat().st_size != size), None)


def write_checkpoint(
    folder: Path,
    state: Mapping[str, Tensor],
    history: Sequence[Mapping[str, float]],
    previous: Path | None = None,
    **record: Any,
) -> None:
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in state.items()}
    frozen = {name: tensors.pop(name) for name in list(tensors) if name.startswith(FROZEN)}
    earlier = _read_weights(previous) if previous else {}
    inherited = {name: content for name, content in earlier.items() if name != WEIGHTS_FILE}
    added = _added(_joined(inherited), frozen)
    if added is None:
        inherited, added = {}, frozen
    weights = {WEIGHTS_FILE: _serialised(tensors), **inherited}
    if added:
        weights[f"frozen-{len(inherited) + 1:02}.safetensors"] = _serialised(added, _growing_axes(added, frozen))
    files = weights | {HISTORY_FILE: _history_csv(history)}
    complete = StageRecord(
        **record,
        weights_sha256=_hash(weights),
        previous_sha256=read_record(previous).weights_sha256 if previous else None,
        stored_bytes=sum(map(len, weights.values())),
        files={name: len(content) for name, content in files.items()},
    )
    with atomically(folder) as partial:
        partial.mkdir()
        for name, content in files.items():
            if previous and name in inherited:
                _link(previous / name, partial / name)
            else:
                (partial / name).write_bytes(content)
        (partial / RECORD_FILE).write_text(complete.model_dump_json(indent=1), encoding="utf-8")


def read_state(folder: Path, device: device | str) -> dict[str, Tensor]:
    # Sorted, because the loader's order differs between processes, and the order of sums would follow it.
    return {name: tensor.to(device) for name, tensor in sorted(_joined(_read_weights(folder)).items())}


def read_history(folder: Path) -> list[dict[str, float]]:
    """Prediction needs none, so a copy may lack it."""
    file = folder / HISTORY_FILE
    rows = csv.DictReader(file.read_text().splitlines() if file.is_file() else ())
    return [{key: float(value) for key, value in row.items() if value} for row in rows]


def _read_weights(folder: Path) -> dict[str, bytes]:
    record = read_record(folder)
    files = [folder / name for name in record.files if name != HISTORY_FILE]
    weights = {file.name: file.read_bytes() if file.is_file() else b"" for file in files}
    if _hash(weights) != record.weights_sha256:
        raise UserError(
            f"{damaged_file(folder, record) or folder / WEIGHTS_FILE} is missing or is not the file that was saved. "
            f"Copy the folder again or, in a store, delete {folder.parent} and run the experiment to retrain it"
        )
    return weights


def _hash(weights: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(weights.values())).hexdigest()


def _serialised(tensors: Mapping[str, Tensor], axes: Mapping[str, int] | None = None) -> bytes:
    """A tensor that continues an earlier one has the axis along which it does after its name, as in `past_key@0`."""
    from safetensors.torch import save

    axes = axes or {}
    return save({f"{name}@{axes[name]}" if name in axes else name: it.contiguous() for name, it in tensors.items()})


def _joined(weights: Mapping[str, bytes]) -> dict[str, Tensor]:
    import torch
    from safetensors.torch import load

    state: dict[str, Tensor] = {}
    for content in weights.values():
        for key, tensor in load(content).items():
            name, _, axis = key.rpartition("@") if key.startswith(FROZEN) and "@" in key else (key, "", "")
            state[name] = torch.cat([state[name], tensor], int(axis)) if axis else tensor
    return state


def _added(before: Mapping[str, Tensor], now: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """What each tensor has gained at its end, or None if any has changed in another way."""
    added = {name: tensor for name, tensor in now.items() if name not in before}
    for name, old in before.items():
        new = now.get(name)
        if new is None or new.ndim != old.ndim or not new[tuple(map(slice, old.shape))].equal(old):
            return None
        if len(axes := _differing_axes(old, new)) > 1:
            return None
        for axis in axes:
            added[name] = new.narrow(axis, old.shape[axis], new.shape[axis] - old.shape[axis])
    return added


def _growing_axes(added: Mapping[str, Tensor], whole: Mapping[str, Tensor]) -> dict[str, int]:
    return {name: axis for name, part in added.items() for axis in _differing_axes(part, whole[name])}


def _differing_axes(one: Tensor, other: Tensor) -> list[int]:
    return [axis for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]]


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, target)


def _history_csv(history: Sequence[Mapping[str, float]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(["step", "loss", *(key for row in history for key in row)]))
    writer.writeheader()
    writer.writerows({key: f"{value:.10g}" for key, value in row.items()} for row in history)
    return text.getvalue().encode()
