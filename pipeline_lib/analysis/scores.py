"""`scores.csv`: one row for each task scored after each stage."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from pipeline_lib.analysis.metrics import calibration_error
from pipeline_lib.analysis.results import Result, by_run
from pipeline_lib.analysis.slots import Entry, RunKey, describe_grids
from pipeline_lib.errors import UserError
from pipeline_lib.scoring.stored import MetricScore
from pipeline_lib.spec.method_configs import spelt
from pipeline_lib.spec.plan import Run
from pipeline_lib.spec.settings import Training

COLUMNS = {
    "model": "str",
    "method": "str",
    "samples": "str",
    "order": "str",
    "seed": "int64",
    "stage": "int64",
    "task": "str",
    "metric": "str",
    "score": "float64",
    "accuracy": "float64",
    "rows": "int64",
    "correct": "Int64",
    "standard_error": "float64",
    "off_label": "Int64",
    "routed_correctly": "Int64",
    "shortened_rows": "int64",
    "dropped_rows": "int64",
    "cue": "str",
    "position": "int64",
    "stages": "int64",
    "title": "str",
    "method_name": "str",
    "needs_task_id": "bool",
    "stores_examples": "bool",
    "score_on": "str",
    "score_after": "str",
    "test_samples": "Int64",
    "cue_share": "Float64",
    "substitute": "bool",
    "train_rows": "Int64",
    "updates": "Int64",
    "joint": "bool",
    "batch_size": "int64",
    "learning_rate": "Float64",
    "precision": "str",
    "settings_id": "str",
    "predictions": "str",
    "grids": "str",
    "rows_seen": "Int64",
    "task_updates": "Int64",
    "schedule": "str",
    "router_reads_instruction": "bool",
    "collapsed": "bool",
    "superseded": "bool",
    "after_erasure": "bool",
    "scenario": "str",
    "answers": "str",
    "samples_per": "str",
    "ranked": "bool",
    "awaits_ranking": "bool",
    "monitor": "bool",
    "cut_off": "Int64",
    "calibration_error": "Float64",
    "pooled_calibration_error": "Float64",
}
# What a file from an earlier release means by lacking a column.
_ADDED_LATER = {
    "rows_seen": None,
    "task_updates": None,
    "schedule": "",
    "router_reads_instruction": False,
    "collapsed": False,
    "superseded": False,
    "after_erasure": False,
    "metric": "accuracy",
    "score": lambda scores: scores.get("accuracy"),
    **Entry._field_defaults,
    "ranked": False,
    "awaits_ranking": False,
    "monitor": False,
    "cut_off": None,
    "calibration_error": None,
    "pooled_calibration_error": None,
}
_SETTINGS_WITH_A_COLUMN = {"learning_rate", "batch_size", "precision", "schedule"}
_KEY = ["model", "method", "samples", "order", "seed", "stage", "task", "cue"]
# In files that may be read as one, the first columns of each pair determine the second.
_DETERMINED = [
    (["order", "position"], ["learnt_task", "stages"]),
    (_KEY, ["score", "rows", "settings_id", "scenario", "ranked"]),
    ([*Entry._fields, "task", "monitor"], ["metric", "ranked"]),
    (["model", "method", "samples", "order"], ["score_on", "test_samples", "cue_share"]),
]


def collect_scores(results: list[Result]) -> pd.DataFrame:
    grids = describe_grids([result.run for result in results])
    rows = [row for key, result in by_run(results).items() for row in _rows(key, result, grids[key])]
    swept = dict.fromkeys(column for result in results for column in _swept(result.run))
    return pd.DataFrame(rows, columns=[*COLUMNS, *swept]).astype(COLUMNS)


def read_scores(*paths: Path) -> pd.DataFrame:
    """`scores.csv` files, or their folders, as one frame. Names stay text, as does `samples`, which may be `all`."""
    if not paths:
        raise UserError("name at least one scores.csv, or a folder that holds one")
    scores = pd.concat([_read(path / "scores.csv" if path.is_dir() else path) for path in paths], ignore_index=True)
    compared = scores.assign(learnt_task=scores["task"].mask(scores["monitor"], ""))
    for key, values in _DETERMINED:
        versions = compared.drop_duplicates(key + values)
        if len(clashes := versions[versions.duplicated(key)]):
            place = ", ".join(f"{column} {value}" for column, value in clashes.iloc[0][key].items())
            raise UserError(
                f"{', '.join(map(str, paths))} hold conflicting results for {place}. Give the conflicting runs or "
                "orders different names, or leave out one of the files"
            )
    # A score that two files share counts once, but stays in the tables of both.
    repeated = scores[scores.duplicated(_KEY, keep=False)]
    scores.loc[repeated.index, "grids"] = repeated.groupby(_KEY)["grids"].transform(_join_json_lists)
    return scores.drop_duplicates(_KEY, ignore_index=True)


def _join_json_lists(lists: pd.Series) -> str:
    return "[" + ",".join(text[1:-1] for text in lists.unique()) + "]"


def _read(path: Path) -> pd.DataFrame:
    blanks = {column: [""] for column, kind in COLUMNS.items() if kind in {"Int64", "Float64", "float64"}}
    try:
        scores = pd.read_csv(path, dtype=COLUMNS, keep_default_na=False, na_values=blanks)
        scores = scores.assign(**{column: value for column, value in _ADDED_LATER.items() if column not in scores})
        if missing := [column for column in COLUMNS if column not in scores]:
            raise ValueError(f"it has no column {missing[0]!r}")
        for grids in scores["grids"].unique():
            json.loads(grids)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path} as a scores.csv: {error}") from None
    swept = [column for column in scores if column not in COLUMNS]
    for column in swept:
        with suppress(ValueError):  # a setting that is no number stays text
            scores[column] = pd.to_numeric(scores[column])
    return scores[[*COLUMNS, *swept]].astype(COLUMNS)


def _swept(run: Run) -> dict[str, str]:
    """A column for each swept setting, under its own name unless that means something else here."""
    settings = {key: value for key, value in run.method_config.swept.items() if key not in _SETTINGS_WITH_A_COLUMN}
    return {f"swept_{key}" if key in COLUMNS else key: spelt(value) for key, value in settings.items()}


def _schedule(train: Training) -> str:
    warmup = f"a warm-up over {100 * train.warmup:g}% of the updates" if train.warmup else None
    return " with ".join(filter(None, (train.schedule, warmup)))


def _rows(key: RunKey, result: Result, grids: str) -> Iterator[dict[str, object]]:
    run, method = result.run, result.run.method_config.method
    of_run = {
        **key.entry._asdict(),
        "order": run.order,
        "seed": run.seed,
        "stages": len(run.tasks),
        "title": run.method_config.title,
        "method_name": method.name,
        "needs_task_id": method.needs_task_id,
        "stores_examples": method.stores_examples,
        "score_on": run.grid.score_on,
        "score_after": run.grid.score_after,
        "test_samples": run.grid.test_samples,
        "cue_share": run.grid.cue_share,
        "joint": method.is_joint,
        "batch_size": run.method_config.train.batch_size,
        "settings_id": result.settings_id,
        "grids": grids,
        "schedule": _schedule(run.method_config.train),
        "router_reads_instruction": getattr(method, "router_reads_instruction", False),
        "superseded": run.is_superseded,
        "awaits_ranking": result.awaits_ranking,
        **_swept(run),
    }
    for stage, scores in result.scores.items():
        trained, evaluation = result.stages.get(stage), result.evaluations.get(stage)
        plain = [score for score in result.learnt_scores(stage) if score.cue == "absent"]
        of_stage = of_run | {
            "stage": stage,
            "updates": trained.updates if trained else None,
            "learning_rate": trained.learning_rate if trained else None,
            "after_erasure": bool(trained and trained.without_texts_of),
            "precision": evaluation.machine.precision if evaluation else "",
            "pooled_calibration_error": calibration_error(plain),
        }
        yield from (of_stage | _of_score(result, stage, score) for score in scores)


def _of_score(result: Result, stage: int, score: MetricScore) -> dict[str, object]:
    learnt, is_monitor = result.training_rows.get(score.task), score.scoring.is_monitor
    return {
        "task": score.task,
        "position": 0 if is_monitor else result.run.tasks.index(score.task) + 1,
        "monitor": is_monitor,
        "cue": score.cue,
        "metric": score.metric,
        "score": score.score,
        "accuracy": score.accuracy,
        "rows": score.rows,
        "correct": None if score.is_written else score.correct,
        "standard_error": score.standard_error and round(score.standard_error, 4),
        "off_label": None if score.is_written else score.off_label,
        "cut_off": score.cut_off,
        "ranked": bool(score.is_ranked),
        "calibration_error": calibration_error([score]),
        "routed_correctly": score.routed_correctly,
        "shortened_rows": score.shortened_rows,
        "dropped_rows": score.origin.dropped_rows,
        "substitute": result.uses_substitute(score),
        "train_rows": learnt.rows if learnt else None,
        "rows_seen": learnt.rows_seen if learnt else None,
        "task_updates": learnt.updates if learnt else None,
        "collapsed": result.has_collapsed(stage, score),
        "predictions": str(score.predictions),
    }
