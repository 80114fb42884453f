"""`cgcl tables`: the tables that score files alone determine."""

from pathlib import Path

from pipeline_lib.commands.outputs import check_writable
from pipeline_lib.files import write_bytes
from pipeline_lib.reporting.build import table_files
from pipeline_lib.reporting.plain import as_text
from pipeline_lib.reporting.score_tables import tables_from_scores
from pipeline_lib.spec.report_settings import ReportSettings


def rebuild_tables(
    scores: list[Path], out: Path | None, reference: str | None, *, decimals: int = 2, latex_notes: bool = True
) -> str:
    """Return the tables as text, and write them under `out` if it is given."""
    settings = ReportSettings.parse({"reference": reference, "decimals": decimals}, "cgcl tables")
    tables = tables_from_scores(*scores, settings=settings)
    if out:
        for name, content in table_files(tables, latex_notes).items():
            check_writable(out / name)
            write_bytes(out / name, content)
    return "\n\n".join(map(as_text, tables))
