"""`row_scores.parquet`: each row's score after a run's last stage, from which methods are compared row by row."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.analysis.results import Result
from pipeline_lib.errors import UserError
from pipeline_lib.scoring.stored import RowValues, row_values

ROW_SCORES_FILE = "row_scores.parquet"
RowTable = dict[tuple[str, str, str, str, int, str], RowValues]
"""By model, method, samples, order, seed and task."""
_KEY = dict.fromkeys(("model", "method", "samples", "order"), pa.string()) | {"seed": pa.int64(), "task": pa.string()}
_SCHEMA = pa.schema(_KEY | {"test_rows": pa.list_(pa.int32()), "scores": pa.list_(pa.float32())})


def collect_row_scores(results: Iterable[Result]) -> RowTable:
    table = {}
    for result in results:
        run = result.run
        for score in result.final_scores:
            if rows := row_values(score):
                table[run.model.name, run.method_config.label, str(run.samples), run.order, run.seed, score.task] = rows
    return table


def as_parquet(table: RowTable) -> bytes:
    records = [dict(zip(_SCHEMA.names, (*key, *rows), strict=True)) for key, rows in table.items()]
    stream = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records, _SCHEMA), stream, compression="zstd")
    return stream.getvalue().to_pybytes()


def read_row_scores(*paths: Path) -> RowTable:
    """From the files that lie in these folders, or beside these `scores.csv`."""
    table = {}
    for file in filter(Path.is_file, ((path if path.is_dir() else path.parent) / ROW_SCORES_FILE for path in paths)):
        try:
            records = pq.ParquetFile(file).read().to_pandas()[_SCHEMA.names]
        except (OSError, KeyError, pa.ArrowException):
            raise UserError(f"{file} is damaged. Delete it, or make it again with `cgcl report`") from None
        for *key, test_rows, scores in records.itertuples(index=False):
            table[tuple(key)] = RowValues(np.asarray(test_rows), np.asarray(scores))
    return table
