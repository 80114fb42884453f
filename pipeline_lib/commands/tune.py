"""`cgcl tune`: runs an experiment's sweeps on validation rows, and writes the experiment with each one's winner."""

import math
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pipeline_lib.analysis.outcomes import find_outcomes
from pipeline_lib.analysis.results import read_results
from pipeline_lib.analysis.scores import collect_scores
from pipeline_lib.analysis.slots import slot_of
from pipeline_lib.commands.outputs import check_writable
from pipeline_lib.engine.progress import DIVERGED
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.jobs.workflow import run_workflow
from pipeline_lib.spec.config_file import grid_blocks, load_experiment, parse_experiment, read_config
from pipeline_lib.spec.method_configs import at_point, spelt
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.registry import Plugins
from pipeline_lib.spec.settings import Experiment, Grid, MethodEntry, SampleSize
from pipeline_lib.spec.yaml_writing import as_yaml
from pipeline_lib.storage.claims import claim
from pipeline_lib.storage.inventory import Inventory

Point = dict[str, Any]
Contest = tuple[int, str, SampleSize, str]
"""A grid's place, a model, a sample size and an entry of `methods`, as JSON. Each has its own winner."""
Winners = dict[Contest, tuple[Point, float]]


def tune(config: Path, out: Path, options: list[str], *, force: bool) -> str:
    experiment, written = load_experiment(config), read_config(config)
    assert isinstance(written, dict)
    swept = {place: grid for place, grid in enumerate(experiment.grids) if any(entry.sweep for entry in grid.methods)}
    if not swept:
        raise UserError(f"{config} has no sweep. Give a method one, as in {{name: olora, sweep: {{rank: [4, 8]}}}}")
    if any(option.startswith(("--config", "-C")) for option in options):
        raise UserError(
            "`cgcl tune` does not take --config, because the tuned experiment that it writes would lack those "
            "changes. Edit the experiment's file instead"
        )
    heading = f"# Written by `cgcl tune` for {experiment.name!r}, with the best settings on validation rows.\n"
    _check_replaceable(out, config, heading, force=force)

    blocks = grid_blocks(written)
    search = written | {"name": f"{experiment.name[:90]}-tune", "report": {}}
    search["grids"] = [_search_block(blocks[place], grid) for place, grid in swept.items()]
    searched = parse_experiment(search, str(config))
    claim(Plan(experiment), config)
    write_text(file := Plan(searched).folder / "experiment.yaml", as_yaml(search))
    status = run_workflow(file, options)
    if status == 0 and {"-n", "--dry-run", "--dryrun"} & set(options):
        return f"Nothing was run, so {out} was not written."

    plan = Plan(searched)  # only now, since the run may have fetched what identifies a stage
    scores = _scores(plan, list(swept))
    if unfinished := [points for points in scores.values() if not points]:
        raise UserError(
            f"in {len(unfinished)} of the sweeps, no combination of settings finished, so {out} was not written. Check "
            "the errors above, then run the same command again"
        )
    if status and not _only_diverged(plan):
        raise UserError(f"the search has not finished, so {out} was not written. Run the same command again")
    winners = {contest: max(points, key=lambda scored: scored[1]) for contest, points in scores.items()}
    write_text(out, heading + as_yaml(_tuned_experiment(experiment, written, winners)))
    return "\n".join(["", *(_describe(*winner) for winner in winners.items()), f"Wrote {out}"])


def _check_replaceable(out: Path, config: Path, heading: str, *, force: bool) -> None:
    check_writable(out)
    if out.exists() and (
        out.is_dir() or out.samefile(config) or not (force or out.read_bytes().startswith(heading.encode()))
    ):
        raise UserError(f"{out} exists. Choose another name, or replace it with --force if it is not {config}")


def _tuned_experiment(experiment: Experiment, written: dict[str, Any], winners: Winners) -> dict[str, Any]:
    grids = [
        tuned
        for place, (grid, block) in enumerate(zip(experiment.grids, grid_blocks(written), strict=True))
        for tuned in _tuned_blocks(place, grid, block, winners, experiment.plugins)
    ]
    renamed = written | {"name": f"{experiment.name[:90]}-tuned"}
    if "grids" in written or len(grids) > 1:
        return {key: value for key, value in renamed.items() if key != "methods"} | {"grids": grids}
    return renamed | grids[0]


def _search_block(block: dict[str, Any], grid: Grid) -> dict[str, Any]:
    methods = [_as_written(entry) for entry in grid.methods if entry.sweep]
    return block | {"methods": methods, "score_on": "validation", "score_after": "last_task"}


def _scores(plan: Plan, places: list[int]) -> dict[Contest, list[tuple[Point, float]]]:
    """Each point's final average over orders and seeds, if all its runs have finished. Ties go to the first listed."""
    outcomes = find_outcomes(collect_scores(read_results(plan)))
    place_of = dict(zip(map(id, plan.experiment.grids), places, strict=True))
    finals: dict[Contest, dict[str, tuple[Point, list[float]]]] = defaultdict(dict)
    for run in plan.runs:
        config, outcome = run.method_config, outcomes.get(slot_of(run).key)
        contest = (place_of[id(run.grid)], run.model.name, run.samples, config.entry.model_dump_json())
        _, found = finals[contest].setdefault(config.label, (dict(config.swept), []))
        found.append(outcome.measures["final_average"] if outcome else math.nan)
    return {
        contest: [(point, round(fmean(found), 9)) for point, found in points.values() if not math.isnan(sum(found))]
        for contest, points in finals.items()
    }


def _only_diverged(plan: Plan) -> bool:
    """A point whose training diverges has lost. Any other failure might hide the winner."""
    inventory = Inventory()
    for run in plan.runs:
        if len(run.tasks) not in inventory.scored(run):
            logs = [stage.log for stage in run.stages if not inventory.record(stage)][:1]
            if not (logs and logs[0].exists() and DIVERGED in logs[0].read_text(errors="replace")):
                return False
    return True


def _tuned_blocks(
    place: int, grid: Grid, block: dict[str, Any], winners: Winners, plugins: Plugins
) -> list[dict[str, Any]]:
    """One block, or one for each model and sample size if their winners differ."""

    names = Counter(entry.label or entry.name for entry in grid.methods)

    def tuned(entry: MethodEntry, model: str, size: SampleSize) -> MethodEntry:
        if not entry.sweep:
            return entry
        point, _ = winners[place, model, size, entry.model_dump_json()]
        name = entry.label or entry.name
        label = f"{name} (tuned {', '.join(entry.sweep)})" if names[name] > 1 else entry.label
        return at_point(entry, point, plugins).model_copy(update={"label": label})

    methods = {
        (model, size): [_as_written(tuned(entry, model, size)) for entry in grid.methods]
        for model, size in product(grid.models, grid.samples)
    }
    first, *others = methods.values()
    if all(other == first for other in others):
        return [block | {"methods": first}]
    return [block | {"models": [model], "samples": [size], "methods": own} for (model, size), own in methods.items()]


def _as_written(entry: MethodEntry) -> object:
    keys = entry.model_dump(mode="json", exclude_defaults=True)
    written = keys | keys.pop("settings", {})
    return {key: value for key, value in written.items() if key != "settings"} if len(written) > 1 else entry.name


def _describe(contest: Contest, winner: tuple[Point, float]) -> str:
    (_, model, size, entry), (point, score) = contest, winner
    named = MethodEntry.model_validate_json(entry)
    settings = ", ".join(f"{key}={spelt(value)}" for key, value in point.items())
    return f"{named.label or named.name} on {model}, {size} samples: {settings} scores {score:.2f} on validation rows."
