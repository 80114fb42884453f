"""The form in which a run is shown: as planned, or as an earlier release left it until it has been made again."""

from dataclasses import replace
from typing import NamedTuple

from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.storage.inventory import Inventory

AWAITS_RANKING = (
    "Scored by an earlier release, which had the model write the labels of your own tasks. Running the experiment "
    "ranks them instead, and `answers: generate` keeps these scores."
)


class Readable(NamedTuple):
    run: Run
    inventory: Inventory
    awaits_ranking: bool = False

    @property
    def progress(self) -> tuple[int, int, int]:
        """A stage that is scored again lacks the tasks whose rows have been erased, so single scores count too."""
        scored = self.inventory.scored(self.run).values()
        scores = sum(score.task in self.run.tasks for record in scored for score in record.scores)
        return len(scored), scores, len(self.inventory.trained(self.run))


def readable_runs(plan: Plan, runs: list[Run]) -> list[Readable]:
    """Each of these runs, in the form that has got furthest. Ranked and generated scores never share a table's row."""
    present, earlier = Inventory(), Inventory(superseded=True)
    superseded = dict(zip(map(id, plan.runs), plan.superseded_runs, strict=False))
    generated = _generated_forms(plan, present)

    def furthest(run: Run, form: Run) -> Readable:
        if id(run) not in superseded:
            return Readable(form, present)
        return max(Readable(form, present), Readable(superseded[id(run)], earlier), key=lambda it: it.progress)

    before = {id(run): furthest(run, generated[id(run)]) for run in plan.runs if id(run) in generated}
    waiting = {
        _row_of(run) for run in plan.runs if id(run) in before and _is_ahead(before[id(run)], Readable(run, present))
    }

    def shown(run: Run) -> Readable:
        if id(run) not in before:
            return furthest(run, run)
        return before[id(run)]._replace(awaits_ranking=True) if _row_of(run) in waiting else Readable(run, present)

    return [shown(run) for run in runs]


def _generated_forms(plan: Plan, inventory: Inventory) -> dict[int, Run]:
    """By `id`, the runs that `answers: auto` now ranks, as they were scored when every answer was generated."""
    records = ((job, inventory.scores(job)) for job in plan.evaluations.values())
    lacking = (job for job, record in records if not record or len(record.scores) < len(job.scorings))
    if not (plan.superseded_runs or any(any(job.summary.parent.glob("scores-*.json")) for job in lacking)):
        return {}
    grids = [grid.model_copy(update={"answers": "generate"}) for grid in plan.experiment.grids]
    generating = Plan(plan.experiment.model_copy(update={"grids": tuple(grids)}), plan.store)
    return {
        id(run): replace(run, evaluations=old.evaluations)
        for run, old in zip(plan.runs, generating.runs, strict=True)
        if run.grid.answers == "auto" and run.evaluations[-1].key != old.evaluations[-1].key
    }


def _is_ahead(old: Readable, new: Readable) -> bool:
    """Scores that this release generated do not count: the user has changed `answers` since."""
    scores = [score for record in old.inventory.scored(old.run).values() for score in record.scores]
    return old.progress > new.progress and (old.run.is_superseded or any(it.is_ranked is None for it in scores))


def _row_of(run: Run) -> tuple[str, str, str]:
    return run.model.name, str(run.samples), run.method_config.label
