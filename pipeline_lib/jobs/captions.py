"""What the display calls each job: in the experiment's own words, and as briefly as tells it from the others."""

from collections import defaultdict

from pipeline_lib.errors import listed
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.stages import Stage

_NAMED_LABELS = 3
_OTHER_RULES = {
    "fetch": "Reading a task",
    "fetch_model": "Fetching a model",
    "fetch_wordnet": "Fetching WordNet",
    "check": "Checking the experiment",
    "subsample": "Drawing training rows",
    "select_scored_rows": "Choosing rows to score",
    "augment": "Making noisy copies",
    "score": "Scoring written answers",
    "report": "Writing the report",
}


def rule_caption(rule: str) -> str:
    return _OTHER_RULES.get(rule, rule)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{float(f'{seconds / 3600:.2g}'):,.10g} h"


class Captions:
    def __init__(self, plan: Plan) -> None:
        self.runs: dict[str, list[Run]] = defaultdict(list)
        for run in plan.runs:
            for stage in run.stages:
                self.runs[stage.key].append(run)
        self.varies = [len(set(values)) > 1 for values in zip(*map(_choices, plan.runs), strict=True)]

    def of(self, stage: Stage) -> str:
        if not (runs := self.runs.get(stage.key)):
            return f"{stage.model.name}: the bare model"
        labels = listed(dict.fromkeys(run.method_config.label for run in runs), _NAMED_LABELS)
        # Runs that share a stage may differ in their order, which then says nothing about the stage.
        columns = zip(self.varies, zip(*map(_choices, runs), strict=True), strict=True)
        choices = [values[0] for varies, values in columns if varies and len(set(values)) == 1]
        return f"{', '.join([labels, *choices])}: task {len(stage.tasks)} ({stage.tasks[-1]})"


def _choices(run: Run) -> tuple[str, ...]:
    return run.model.name, f"{run.samples} samples", f"order {run.order}", f"seed {run.seed}"
