"""Writes an experiment's scores, tables, figures and page from whatever has finished."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from pipeline_lib.analysis.outcomes import find_outcomes
from pipeline_lib.analysis.results import by_run, read_results
from pipeline_lib.analysis.row_scores import ROW_SCORES_FILE, as_parquet, collect_row_scores
from pipeline_lib.analysis.scores import collect_scores
from pipeline_lib.analysis.slots import slot_of
from pipeline_lib.files import write_bytes
from pipeline_lib.reporting.excerpts import find_excerpts
from pipeline_lib.reporting.figures import draw_figures
from pipeline_lib.reporting.latex import as_latex
from pipeline_lib.reporting.page import Chapter, render_page
from pipeline_lib.reporting.panel import find_panels
from pipeline_lib.reporting.plain import as_csv, as_text
from pipeline_lib.reporting.provenance import runs_csv
from pipeline_lib.reporting.record_tables import record_tables
from pipeline_lib.reporting.sample_curves import draw_sample_curves
from pipeline_lib.reporting.score_tables import score_tables
from pipeline_lib.reporting.sweeps import draw_sweeps
from pipeline_lib.reporting.table import Table
from pipeline_lib.reporting.task_curves import draw_task_curves
from pipeline_lib.spec.plan import Plan

MANIFEST = ".exhibits"


def build_report(plan: Plan) -> str:
    """Fill `plan.folder`, and return the main tables as text."""
    planned = read_results(plan)
    results, scores = by_run(planned), collect_scores(planned)
    settings, row_table = plan.experiment.report, collect_row_scores(results.values())
    slots, outcomes = [slot_of(run) for run in plan.runs], find_outcomes(scores, row_table)
    chapters = []
    for panel in find_panels(slots, outcomes, settings.decimals):
        tables = score_tables(panel, settings) + record_tables(panel, results)
        leading, others = draw_task_curves(panel), draw_sweeps(panel, results) + draw_figures(panel, results)
        excerpts = find_excerpts(panel, results, settings.examples)
        chapters.append(Chapter(panel, tables, leading + others, max(len(leading), 1), excerpts))
    curves = draw_sample_curves(slots, outcomes)
    files = {"scores.csv": scores.to_csv(index=False).encode(), "runs.csv": runs_csv(results, outcomes).encode()}
    files[ROW_SCORES_FILE] = as_parquet(row_table)
    files |= table_files((table for chapter in chapters for table in chapter.tables), settings.latex_notes)
    for picture in (*curves, *(picture for chapter in chapters for picture in chapter.pictures)):
        files |= {f"figures/{picture.name}.{suffix}": content for suffix, content in picture.files.items()}
    files["report.html"] = render_page(plan, chapters, curves, results).encode()
    _replace_exhibits(plan.folder, files)
    return "\n\n".join(as_text(table) for chapter in chapters for table in chapter.main_tables)


def table_files(tables: Iterable[Table], latex_notes: bool = True) -> dict[str, bytes]:
    formats: dict[str, Callable[[Table], str]] = {"csv": as_csv, "tex": partial(as_latex, with_notes=latex_notes)}
    return {f"tables/{table.name}.{end}": write(table).encode() for table in tables for end, write in formats.items()}


def _replace_exhibits(folder: Path, files: dict[str, bytes]) -> None:
    """The manifest tells the last report's files, which may be out of date, from the user's own."""
    manifest = folder / MANIFEST
    stale = set(manifest.read_text(encoding="utf-8").split() if manifest.is_file() else ()) - files.keys()
    for subfolder in ("tables", "figures"):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
        for path in (folder / subfolder).iterdir():
            if f"{subfolder}/{path.name}" in stale:
                path.unlink()
    for name, content in ({MANIFEST: "\n".join(files).encode()} | files).items():
        write_bytes(folder / name, content)
