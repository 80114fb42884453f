"""A task's test rows as an experiment keeps them apart from its other tasks' training rows. Nothing is written."""

from functools import cache
from pathlib import Path

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.overlap import separate
from pipeline_lib.data.sampling import scored_rows
from pipeline_lib.data.wordnet import fetch_wordnet
from pipeline_lib.spec.data_jobs import DataJob, Split
from pipeline_lib.spec.data_plan import DataPlanner, Order
from pipeline_lib.spec.format_1 import Format1
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.settings import Experiment, Grid
from pipeline_lib.spec.sightings import Sightings
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.store import WORKING_STORE


def unseen_rows(experiment: Experiment, source: Source, learnt: Order, data_source: str | None) -> ExampleSet | None:
    """None where no order has a bearing on them. An order that begins with the `learnt` tasks is preferred."""
    task, definition = source.name, source.definition
    if not (isinstance(definition, OwnTask) and (source.is_split_by_us or definition.drop_overlap)):
        return None
    places = [
        (grid, order)
        for grid in experiment.grids
        for order in grid.orders.values()
        if task in (*order, *grid.monitor) and source.grows == (task in order and grid.scenario == "class_incremental")
    ]
    if not places:
        return None
    grid, order = max(places, key=lambda place: place[1][: len(learnt)] == learnt)
    whole = {"score_on": "test", "test_samples": None, "data_source": data_source or grid.data_source}
    only = {"orders": {"": order}, "monitor": () if task in order else (task,)}
    return _rows(experiment, grid.model_copy(update=whole | only), tuple(dict.fromkeys((*order, task))), task)


def _rows(experiment: Experiment, grid: Grid, order: Order, task: str) -> ExampleSet:
    store, jobs = WORKING_STORE, dict[Path, DataJob]()
    sightings = Sightings(store)
    format_1 = Format1(store, experiment, sightings, superseded=False)

    @cache
    def read(path: Path) -> ExampleSet:
        if path.exists():
            return ExampleSet.read(path)
        split = jobs[path]
        assert isinstance(split, Split)
        if split.source.needs_wordnet:
            fetch_wordnet(split.wordnet)
        return separate(split.separation, split.part, read) if split.separation else read_split(split)

    planner = DataPlanner(experiment, grid, store, sightings, format_1, jobs)
    return scored_rows(planner.scored_rows(order, task, "all", 0, "absent"), read)
