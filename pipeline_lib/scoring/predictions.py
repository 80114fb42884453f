"""The Parquet file of one task's answers after one stage. Its metadata holds their `Score`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.data.answers import as_labels
from pipeline_lib.files import atomically
from pipeline_lib.spec.records import RowScores, Score
from pipeline_lib.spec.task import Task

_SCHEMA = pa.schema(
    {
        "task": pa.string(),
        "test_row": pa.int64(),
        "label": pa.string(),
        "prediction": pa.string(),
        "confidence": pa.float64(),
        "cut_off": pa.bool_(),
        "routed_to": pa.string(),
    }
)


def write_predictions(score: Score, columns: Mapping[str, Sequence[Any]]) -> None:
    for outdated in RowScores.files_beside(score.predictions):
        outdated.unlink(missing_ok=True)
    _write(score.predictions, pa.table(columns, _SCHEMA.with_metadata({"score": score.model_dump_json()})))


def score_in(file: Path) -> Score | None:
    """None if the file is missing or damaged."""
    with suppress(OSError, pa.ArrowException):
        return Score.model_validate_json(pq.read_schema(file).metadata[b"score"])
    return None


def read_answers(score: Score) -> pa.Table | None:
    """The answers behind a score, unless they have been deleted, erased or replaced."""
    with suppress(OSError, pa.ArrowException):
        table = pq.ParquetFile(score.predictions).read(use_threads=False)
        is_current = Score.model_validate_json(table.schema.metadata[b"score"]).weights_sha256 == score.weights_sha256
        return table if is_current and not table["prediction"].null_count else None
    return None


def erase_texts(file: Path, labels: Collection[str]) -> None:
    """Written answers go with their references. An answer that is no label goes too, as it may quote its row."""
    table = pq.ParquetFile(file).read()
    score = Score.model_validate_json(table.schema.metadata[b"score"])
    if score.is_written:
        columns: dict[str, list[str | None]] = dict.fromkeys(("label", "prediction"), [None] * len(table))
    else:
        answers, known = table["prediction"].to_pylist(), {*labels, *table["label"].to_pylist()}
        spelt = as_labels(Task(name=score.task, header="", labels=tuple(known)), answers)
        columns = {
            "prediction": [answer if label in known else "" for answer, label in zip(answers, spelt, strict=True)]
        }
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, pa.string()))
    _write(file, table.replace_schema_metadata({"score": score.without_texts(labels).model_dump_json()}))


def _write(file: Path, table: pa.Table) -> None:
    with atomically(file) as partial:
        pq.write_table(table, partial)
