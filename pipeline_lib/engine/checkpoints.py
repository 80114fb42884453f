"""A checkpoint on disk: `stage.json`, `state.safetensors` and `history.csv`. Importing this loads no torch."""

from __future__ import annotations

import csv
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.errors import UserError
from pipeline_lib.files import atomically
from pipeline_lib.spec.records import HISTORY_FILE, RECORD_FILE, WEIGHTS_FILE, StageRecord
from pipeline_lib.spec.stages import Stage, checkpoint_folder

if TYPE_CHECKING:
    import torch


def read_record(folder: Path) -> StageRecord:
    return StageRecord.read(folder / RECORD_FILE)


def weights_hash(stage_key: str | None) -> str | None:
    return read_record(checkpoint_folder(stage_key)).weights_sha256 if stage_key else None


def is_current(stage: Stage) -> bool:
    """Whether the checkpoint exists and continues the previous one as that now stands."""
    if not all((stage.checkpoint / name).exists() for name in (RECORD_FILE, WEIGHTS_FILE)):
        return False
    return read_record(stage.checkpoint).previous_sha256 == weights_hash(stage.previous)


def write_checkpoint(
    folder: Path, state: Mapping[str, torch.Tensor], history: Sequence[Mapping[str, float]], **record: Any
) -> None:
    from safetensors.torch import save

    weights = save({name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in state.items()})
    complete = StageRecord(**record, weights_sha256=hashlib.sha256(weights).hexdigest(), stored_bytes=len(weights))
    with atomically(folder) as partial:
        partial.mkdir()
        (partial / WEIGHTS_FILE).write_bytes(weights)
        (partial / RECORD_FILE).write_text(complete.model_dump_json(indent=1), encoding="utf-8")
        with (partial / HISTORY_FILE).open("w", newline="") as file:
            writer = csv.DictWriter(file, dict.fromkeys(["step", "loss", *(key for row in history for key in row)]))
            writer.writeheader()
            writer.writerows({key: f"{value:.10g}" for key, value in row.items()} for row in history)


def read_state(folder: Path, device: torch.device) -> dict[str, torch.Tensor]:
    from safetensors.torch import load

    file = folder / WEIGHTS_FILE
    weights = file.read_bytes() if file.exists() else b""
    if hashlib.sha256(weights).hexdigest() != read_record(folder).weights_sha256:
        raise UserError(
            f"{file} is missing or is not the file that was saved. Delete {folder.parent} and run again to retrain it"
        )
    # Sorted, because the loader's order differs between processes, and the order of sums would follow it.
    return {name: tensor.to(device) for name, tensor in sorted(load(weights).items())}
