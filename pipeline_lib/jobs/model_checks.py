"""Refuses a method that cannot work on its model, as early as the model's files allow."""

from pathlib import Path

from pipeline_lib.data.model_config import read_config
from pipeline_lib.data.model_files import model_family, model_folder
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.support import ONLY_ENCODES, refusal, why_not_packed
from pipeline_lib.spec.data_jobs import source_of
from pipeline_lib.spec.models import naming_model
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.task import ANSWER_TOKENS


def check_models(plan: Plan, *, is_dry: bool) -> None:
    """Before the fetch, only the models on this machine are checked."""
    unfinished = (run for run in plan.runs if not run.evaluations[-1].marker.exists())
    distinct = {(run.model.key, id(run.method_config), len(run.tasks)): run for run in unfinished}
    for run in distinct.values():
        try:
            folder = model_folder(run.model)
        except UserError:
            if is_dry:
                continue
            raise
        with naming_model(run.model):
            _check(run, folder, _longest_answer(plan, run), is_dry=is_dry)


def _longest_answer(plan: Plan, run: Run) -> int:
    """As far as planning knows. The limit of a user's task that sets none follows from its rows."""
    general, scorings = run.grid.max_answer_tokens, run.evaluations[-1].scorings
    limits = (source_of(plan.data[scoring.rows]).max_answer_tokens for scoring in scorings)
    return max(min(filter(None, (own, general)), default=ANSWER_TOKENS) for own in limits)


def _check(run: Run, folder: Path, answer_tokens: int, *, is_dry: bool) -> None:
    method, train, config = run.method_config.method, run.method_config.train, read_config(folder)
    is_encoder = model_family(folder) == "encoder"
    if is_encoder and run.bare and method.runs_on_encoders:
        raise UserError(
            f"it {ONLY_ENCODES}, so it cannot answer the tasks under monitor, which it is never trained on. Remove the "
            "key monitor"
        )
    # The packed types have the usual layers and long contexts, so their configs tell enough for a dry run.
    is_usual = not (why_not_packed(config) or isinstance(getattr(method.settings, "target_modules", None), tuple))
    if is_encoder or (is_dry and is_usual):
        if reason := refusal(method, folder, train):
            raise UserError(reason)
        return
    from pipeline_lib.modeling.checks import check_model

    check_model(method, folder, train, answer_tokens, len(run.tasks))
