"""Refuses a method that cannot work on its model, as early as the model's files allow."""

from pathlib import Path

from pipeline_lib.data.model_config import read_config
from pipeline_lib.data.model_files import model_family, model_folder
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.support import refusal, why_not_packed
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
            _check(run, folder, is_dry=is_dry)


def _check(run: Run, folder: Path, *, is_dry: bool) -> None:
    method, train, config = run.method_config.method, run.method_config.train, read_config(folder)
    model_family(folder)
    # The packed types have the usual layers and long contexts, so their configs tell enough for a dry run.
    if is_dry and not (why_not_packed(config) or isinstance(getattr(method.settings, "target_modules", None), tuple)):
        if reason := refusal(method, folder, train):
            raise UserError(reason)
        return
    from pipeline_lib.modeling.checks import check_model

    check_model(method, folder, train, run.grid.max_answer_tokens or ANSWER_TOKENS, len(run.tasks))
