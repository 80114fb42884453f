"""`report.html`: one page that needs no other file, no network and no script."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import RunKey
from pipeline_lib.reporting.drawing import Picture
from pipeline_lib.reporting.excerpts import Excerpt
from pipeline_lib.reporting.panel import Panel
from pipeline_lib.reporting.provenance import Account, account_of, confusions_of
from pipeline_lib.reporting.table import BLANK, Table
from pipeline_lib.spec.plan import Plan
from pipeline_lib.storage.erasure import excerpt_mark


@dataclass(frozen=True)
class Chapter:
    """A panel with all its exhibits."""

    panel: Panel
    tables: list[Table]
    pictures: list[Picture]
    leading: int
    """How many of the pictures stand right under the main table."""
    excerpts: list[Excerpt]

    @property
    def main_tables(self) -> list[Table]:
        """What the experiment set out to measure: the final score, monitored tasks and the effect of a cue."""
        return [table for table in self.tables if table.name.removeprefix(self.panel.name) in {"", "_monitor", "_cue"}]

    @property
    def other_tables(self) -> list[Table]:
        return [table for table in self.tables if table.is_telling and table not in self.main_tables]


def render_page(plan: Plan, chapters: list[Chapter], curves: list[Picture], results: Mapping[RunKey, Result]) -> str:
    def accounts(panel: Panel) -> list[Account]:
        return [account_of(panel, entry, results) for entry in panel.entries]

    def confusions(panel: Panel) -> list[tuple[str, dict[str, list[tuple[str, str, float]]]]]:
        found = {entry: confusions_of(results[key] for key in panel.keys(entry)) for entry in panel.entries}
        return [(panel.label(entry), tasks) for entry, tasks in found.items() if tasks]

    environment = Environment(
        loader=PackageLoader("pipeline_lib.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["excerpt_mark"] = excerpt_mark
    return environment.get_template("report.html").render(
        name=plan.experiment.name,
        chapters=chapters,
        curves=curves,
        finished=sum(result.finished for result in results.values()),
        planned=len(results),
        orders={run.order: run.tasks for run in plan.runs},
        accounts=accounts,
        confusions=confusions,
        blank=BLANK,
    )
