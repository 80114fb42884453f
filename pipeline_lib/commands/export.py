"""`cgcl export`: a stage as a standard PEFT adapter or a merged model, with a model card."""

import json
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline_lib.commands.model_saving import save_model, save_tokenizer
from pipeline_lib.commands.outputs import check_empty_folder, filling
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Method
from pipeline_lib.methods.lora import LoraMethod
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.scoring.metrics import METRICS
from pipeline_lib.scoring.stored import MetricScore, metric_scores
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.stages import Setup
from pipeline_lib.spec.task import Task, is_ranked
from pipeline_lib.storage.inventory import Inventory
from pipeline_lib.storage.selection import SavedStage

PROMPTS_FILE, SETTINGS_FILE = "prompts.json", "cgcl.json"
_INSTEAD = "Use `cgcl predict` or pipeline_lib.api instead, which work with every method"


def export_stage(saved: SavedStage, out: Path, *, merged: bool) -> str:
    check_empty_folder(out)
    kind = saved.record.stage.method.kind
    if reason := _why_not_one_adapter(kind):
        raise UserError(f"{kind.title} cannot be exported as one adapter or model: {reason}. {_INSTEAD}")

    from pipeline_lib.engine.learner import Learner
    from pipeline_lib.engine.peft_format import merge_into_model, write_adapter

    # An adapter takes only its modules' names from the model, so half the memory will do.
    learner = Learner.open(saved, "cpu", "fp32" if merged else "bf16")
    method = learner.method
    adaptation = _one_adaptation(method)
    folder, model = learner.model_folder, saved.record.stage.model
    name, revision = (str(folder.resolve()), None) if model.is_folder else (model.repository, folder.name)
    with filling(out) as partial:
        if merged:
            merge_into_model(method.model, adaptation)
            method.model.model.generation_config.eos_token_id = _end_tokens(method)
            save_model(method.model.model, partial)
        else:
            write_adapter(partial, method.model, adaptation, name, revision)
        save_tokenizer(folder, partial)
        prompts = {
            task.name: _describe(task.among(method.tasks), method.tokenizer, learner.setup) for task in method.tasks
        }
        (partial / PROMPTS_FILE).write_text(json.dumps(prompts, indent=1, ensure_ascii=False), encoding="utf-8")
        (partial / SETTINGS_FILE).write_text(json.dumps(_settings(learner.setup, merged=merged), indent=1))
        (partial / "README.md").write_text(_model_card(saved, method, name, revision, merged=merged), encoding="utf-8")
    return f"Wrote {'a merged model' if merged else 'a PEFT adapter'} to {out}. Its README.md shows how to use it"


def exported_tasks(folder: Path) -> list[Task]:
    """The tasks that an export has learnt, as far as their labels go. Another tool's adapter tells none."""
    prompts = json.loads((folder / PROMPTS_FILE).read_bytes()) if (folder / PROMPTS_FILE).is_file() else {}
    return [
        Task(name=name, **{key: value for key, value in about.items() if key in {"header", "labels", "grows"}})
        for name, about in prompts.items()
    ]


def _why_not_one_adapter(kind: type[Declaration]) -> str | None:
    if not kind.learning_rates:
        return "it trains no weights, so its model is the base model"
    if issubclass(kind, LoraMethod) and kind.is_one_adapter:
        return None
    if kind.needs_task_id:
        return "it keeps separate weights for each task, and must be told which to use"
    if issubclass(kind, LoraMethod):
        return "it chooses or weighs its LoRA blocks anew for each input"
    return "it learns prompts or prefixes, which cannot be merged into the model's weights"


def _one_adaptation(method: Method) -> Adaptation:
    state, *other_draws = method.prediction_states()
    if other_draws:
        raise UserError(
            f"{method.title} is set to average its answers over several draws of its weights, which a single adapter "
            "cannot do. Set prediction_draws: 0 in the experiment's file, and export from that file. This needs no "
            "retraining"
        )
    adaptation = method.adapt(state, method.tokenizer.rows(method.tasks[-1], ["text"]), len(method.tasks) - 1)
    if adaptation.prompt_tokens or adaptation.prefix is not None or adaptation.gates is not None:
        raise UserError(
            f"{method.title} adds prompts or gates to its LoRA blocks, so it cannot be exported as one adapter. "
            f"{_INSTEAD}"
        )
    return adaptation


def _describe(task: Task, tokenizer: PromptTokenizer, setup: Setup) -> dict[str, object]:
    fields = [field.model_dump(include={"name", "before", "after", "optional"}) for field in task.fields]
    described: dict[str, object] = {
        "header": task.header,
        "fields": fields,
        "cue": tokenizer.suffix(task),
        "labels": task.labels,
    }
    described |= {"max_answer_tokens": task.answer_limit(setup.max_answer_tokens), "grows": task.grows}
    if is_ranked(task, setup.answers):
        described["label_tokens"] = [tokenizer.target(label, task).tolist() for label in task.labels]
    return described | ({"chat_template": tokenizer.chat_turn.as_template()} if tokenizer.chat_turn else {})


def _settings(setup: Setup, *, merged: bool) -> dict[str, object]:
    """How it was prompted, for `cgcl evaluate`. A merged model holds its rounded weights as plain numbers."""
    train = {
        "max_source_tokens": setup.train.max_source_tokens,
        "quantization": None if merged else setup.train.quantization,
    }
    return {
        "chat_template": setup.chat_template and "auto",
        "max_answer_tokens": setup.max_answer_tokens,
        "answers": setup.answers,
        "train": train,
    }


def _end_tokens(method: Method) -> list[int]:
    return list(dict.fromkeys([method.tokenizer.end_token, *method.model.end_tokens]))


def _model_card(saved: SavedStage, method: Method, model: str, revision: str | None, *, merged: bool) -> str:
    templates = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["text"] = lambda text: re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
    return templates.get_template("model_card.md.jinja").render(
        record=saved.record,
        stage=saved.record.stage,
        method=method,
        model=model if revision else Path(model).name,
        revision=revision,
        merged=merged,
        end_tokens=_end_tokens(method),
        scores=_scores(saved),
        held_out=saved.run and saved.run.grid.score_on != "test",
        ranks=any(is_ranked(task, saved.record.stage.answers) for task in method.tasks),
        metrics=METRICS,
    )


def _scores(saved: SavedStage) -> list[MetricScore]:
    """Only an experiment's file says which of a stage's evaluations is meant."""
    for evaluation in saved.run.evaluations if saved.run else ():
        if evaluation.stage.checkpoint == saved.checkpoint and (
            record := Inventory(superseded=True).scores(evaluation)
        ):
            return [score for score in metric_scores(evaluation, record) if score.cue == "absent"]
    return []
