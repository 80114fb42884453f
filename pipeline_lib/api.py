"""The Python interface: load a stage and predict with it, and read scores and predictions. See docs/api.md."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pipeline_lib.analysis import scores
from pipeline_lib.commands.selection import Selectors, find_stage
from pipeline_lib.errors import UserError

if TYPE_CHECKING:
    from pipeline_lib.commands.predictor import Predictor
    from pipeline_lib.spec.settings import Device

__all__ = ["UserError", "load_stage", "read_predictions", "read_scores"]

_RUN_AND_STAGE = ["model", "method", "samples", "order", "seed", "stage", "cue"]


def load_stage(
    source: str | Path,
    *,
    model: str | None = None,
    method: str | None = None,
    samples: int | str | None = None,
    order: int | str | None = None,
    seed: int | None = None,
    stage: int | str | None = None,
    device: Device = "auto",
) -> Predictor:
    """`source` is a stage's folder, or an experiment's file with the selectors that single out a stage."""
    from pipeline_lib.commands.predictor import open_stage

    return open_stage(find_stage(Path(source), Selectors(model, method, samples, order, seed, stage)), device)


def read_scores(*results: str | Path) -> pd.DataFrame:
    """The rows of one or several `results/<name>` folders, or of their `scores.csv`."""
    return scores.read_scores(*map(Path, results))


def read_predictions(chosen: pd.DataFrame, working_folder: str | Path = ".") -> pd.DataFrame:
    """Every answer behind some rows of `read_scores`, from the folder in which the experiment ran."""
    if chosen.empty:
        raise UserError("no scores were chosen, so there are no predictions to read")
    frames = []
    for score in chosen.to_dict("records"):
        file = Path(working_folder, score["predictions"])
        if not file.is_file():
            raise UserError(f"{file} is missing. Give the folder that holds results/ as working_folder")
        answers = pd.read_parquet(file)
        frames.append(answers.assign(**{key: score[key] for key in _RUN_AND_STAGE})[[*_RUN_AND_STAGE, *answers]])
    return pd.concat(frames, ignore_index=True)
