"""Expands an experiment into runs, and runs into the distinct jobs that they need."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import get_args

from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Cue, DataJob, ScoredRows
from pipeline_lib.spec.data_plan import DataPlanner
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.format_1 import Format1
from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.method_configs import MethodConfig, method_configs
from pipeline_lib.spec.mismatches import refuse_mismatches
from pipeline_lib.spec.models import ModelRef, resolve_model
from pipeline_lib.spec.registry import build_method, registry
from pipeline_lib.spec.revisions import revised
from pipeline_lib.spec.settings import Experiment, Grid, MethodEntry, SampleSize, Training
from pipeline_lib.spec.sightings import Sightings
from pipeline_lib.spec.stage_identity import first_task_twin, method_identity, stage_identity
from pipeline_lib.spec.stages import Evaluation, MethodChoice, Scoring, Stage
from pipeline_lib.spec.store import WORKING_STORE, Store
from pipeline_lib.spec.task import ANSWER_TOKENS, is_ranked


@dataclass(frozen=True)
class Run:
    """One method taken through one order, with one seed."""

    grid: Grid
    model: ModelRef
    method_config: MethodConfig
    samples: SampleSize
    order: str
    seed: int
    stages: tuple[Stage, ...]
    evaluations: tuple[Evaluation, ...]
    bare: Evaluation | None = None
    """The monitored tasks on the model before any training."""
    is_superseded: bool = False
    """Whether it is the run as format 1 stored it, before a fix that changes its results."""

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.grid.orders[self.order]

    @property
    def name(self) -> str:
        method = self.method_config.label
        return f"{self.model.name}, {method}, {self.samples} samples, order {self.order}, seed {self.seed}"


def distinct_runs(runs: Iterable[Run]) -> list[Run]:
    """Several grids may plan one run. The one that scores it most often stands for them."""
    chosen: dict[str, Run] = {}
    for run in runs:
        chosen[run.name] = max(chosen.get(run.name, run), run, key=lambda each: len(each.evaluations))
    return list(chosen.values())


class Plan:
    """All the work of an experiment. Runs that need the same job share it."""

    def __init__(self, experiment: Experiment, store: Store = WORKING_STORE, *, superseded: bool = False) -> None:
        self.experiment, self.store, self.superseded = experiment, store, superseded
        registry(experiment.plugins)  # a faulty plug-in is named at once, used or not
        self.sightings = Sightings(store)
        self.format_1 = Format1(store, experiment, self.sightings, superseded=superseded)
        self.models: dict[str, ModelRef] = {}
        self.data: dict[Path, DataJob] = {}
        self.stages: dict[str, Stage] = {}
        self.evaluations: dict[str, Evaluation] = {}
        self.runs = [run for grid in experiment.grids for run in _GridPlanner(self, grid).runs()]
        self.format_1.save()
        self._refuse_ambiguous_names()
        experiment.report.check_reference(
            [name for run in self.runs for name in (run.method_config.label, run.method_config.method.name)]
        )

    @property
    def folder(self) -> Path:
        return self.store.root.parent / self.experiment.name

    @cached_property
    def superseded_runs(self) -> list[Run]:
        """The same runs as format 1 stored them, if the store holds any of that format."""
        return Plan(self.experiment, self.store, superseded=True).runs if self.format_1.has_stages else []

    def _refuse_ambiguous_names(self) -> None:
        results: dict[str, str] = {}
        orders: dict[str, tuple[str, ...]] = {}
        for run in self.runs:
            if orders.setdefault(run.order, run.tasks) != run.tasks:
                raise UserError(f"order {run.order!r} names two different lists of tasks: rename one")
            described = digest(run.evaluations[-1].key, run.stages[-1].method.settings)
            if results.setdefault(run.name, described) != described:
                raise UserError(
                    f"two runs with different settings are both called '{run.name}'. Give each of their methods its "
                    "own label, as in {name: olora, label: high rank}"
                )


class _GridPlanner:
    def __init__(self, plan: Plan, grid: Grid) -> None:
        self.plan, self.grid = plan, grid
        self.data = DataPlanner(plan.experiment, grid, plan.store, plan.sightings, plan.format_1, plan.data)

    def runs(self) -> list[Run]:
        plan, grid = self.plan, self.grid
        models = [self._model(name) for name in grid.models]
        plan.models |= {model.key: model for model in models}
        configs = method_configs(grid, plan.experiment.plugins, at_first_defaults=plan.superseded)
        refuse_mismatches(grid, configs, self.data.sources)
        return [self._run(*choice) for choice in product(models, configs, grid.samples, grid.orders, grid.seeds)]

    def _model(self, name: str) -> ModelRef:
        plan, folder = self.plan, Path(name).expanduser()
        if not (folder.exists() or plan.sightings.last_seen(folder)):
            return resolve_model(name, plan.store)
        key = plan.sightings.look(folder, lambda: plan.format_1.model_key(resolve_model(name, plan.store)))
        return ModelRef(name=name, key=key, is_folder=True, store=plan.store)

    def _run(self, model: ModelRef, method_config: MethodConfig, size: SampleSize, order: str, seed: int) -> Run:
        tasks, method = self.grid.orders[order], method_config.method
        stages = self._stages(model, method_config, size, tasks, seed)
        scored = stages if self.grid.score_after == "each_task" else stages[-1:]
        cues: tuple[Cue, ...] = ("absent",) if self.grid.cue_share is None else get_args(Cue)
        rows = [[self.data.scored_rows(tasks, task, size, seed, cue) for cue in cues] for task in tasks]
        # A method that is told the task has no weights for one that it never learnt, and tuning sees no test row.
        monitor = () if method.needs_task_id or self.grid.score_on != "test" else self.grid.monitor
        monitored = [self.data.scored_rows((*tasks, task), task, size, seed, "absent") for task in monitor]
        evaluations = tuple(self._evaluation(stage, stages, rows, monitored, method) for stage in scored)
        bare = self._bare(model, method_config.train, monitored) if monitored else None
        needed = tuple(scored if method.is_joint else stages)
        for stage in needed:
            self.plan.stages.setdefault(stage.key, stage)
        return Run(self.grid, model, method_config, size, order, seed, needed, evaluations, bare, self.plan.superseded)

    def _bare(self, model: ModelRef, train: Training, monitored: list[ScoredRows]) -> Evaluation:
        """The bare model is the grid's first stage under `zeroshot`, which all methods, orders and seeds share."""
        grid, method = self.grid, build_method("zeroshot", {})
        reading = Training(**train.model_dump(include={"max_source_tokens", "precision", "quantization"}))
        config, order = MethodConfig(MethodEntry(name=method.name), method, reading), next(iter(grid.orders.values()))
        [stage] = self._stages(model, config, grid.samples[0], order[:1], grid.seeds[0])
        return self._evaluation(self.plan.stages.setdefault(stage.key, stage), [], [], monitored, method)

    def _stages(
        self, model: ModelRef, method_config: MethodConfig, size: SampleSize, tasks: tuple[str, ...], seed: int
    ) -> list[Stage]:
        plan, grid, method = self.plan, self.grid, method_config.method
        choice = MethodChoice.of(method, plan.experiment.plugins)
        data = [self.data.training_rows(tasks, task, size, seed, method.noise) for task in tasks]

        rows_at_most = "all" if grid.samples_per == "class" else size

        def identity_of(learner: Declaration, train: Training) -> str:
            chat, revisions = bool(grid.chat_template), not plan.superseded
            return method_identity(learner, train, rows_at_most, chat_template=chat, with_revisions=revisions)

        own_identity = cache(partial(identity_of, method))
        stages: list[Stage] = []
        for position, task in enumerate(tasks, 1):
            train = method_config.train.for_task(task)
            own = own_identity(train)
            previous = stages[-1].key if stages and not method.is_joint else None
            rows = tuple(data[0 if method.is_joint else position - 1 : position])
            key = plan.format_1.stage_key(stage_identity(model.key, seed, own, previous, rows))
            if key is None:
                twin = method if stages else first_task_twin(method)
                identity = stage_identity(model.key, seed, own if stages else identity_of(twin, train), previous, rows)
                # Several hosts share SeqLoRA's first stage.
                name = twin.name if stages else re.sub(r"^seqlora(?=\+|$)", "any-lora", twin.name)
                key = f"{model.key}/{slug(name)}/n{size}-seed{seed}/{position:02}-{slug(task)}-{identity}"
            stage = Stage(
                key=key,
                model=model,
                method=choice,
                train=train,
                samples=size,
                seed=seed,
                tasks=tasks[:position],
                data=rows,
                previous=previous,
                device=grid.device,
                compute=grid.compute,
                chat_template=bool(grid.chat_template),
                max_answer_tokens=grid.max_answer_tokens,
                answers=grid.answers,
            )
            stages.append(stage)
        return stages

    def _evaluation(
        self,
        stage: Stage,
        chain: list[Stage],
        rows: list[list[ScoredRows]],
        monitored: list[ScoredRows],
        method: Declaration,
    ) -> Evaluation:
        is_final = method.keeps_old_answers and self.grid.scenario == "task_incremental"
        scorings = [
            self._scoring(scored, learnt if is_final else stage, method, is_monitor=False)
            for learnt, _, variants in zip(chain, stage.tasks, rows, strict=False)
            for scored in variants
        ]
        scorings += [self._scoring(scored, stage, method, is_monitor=True) for scored in monitored]
        key = f"{stage.key}/scores-{digest([scoring.predictions.name for scoring in scorings])}"
        evaluation = Evaluation(
            key=key, stage=stage, scorings=tuple(scorings), max_answer_tokens=self.grid.max_answer_tokens
        )
        return self.plan.evaluations.setdefault(key, evaluation)

    def _scoring(self, scored: ScoredRows, decided_by: Stage, method: Declaration, *, is_monitor: bool) -> Scoring:
        grid, source = self.grid, scored.split.source
        # A model that never learnt a task would be marked on the form of its answer, unless its choices are ranked.
        answers = "generate" if self.plan.superseded else "rank" if is_monitor else grid.answers
        at_prediction = {key: getattr(method.settings, key) for key in method.prediction_settings}
        code = [] if self.plan.superseded else revised("scoring")
        if is_ranked(source, answers):
            decoding = digest("ranked", at_prediction, *code, *revised("ranking"))
        else:
            limit = grid.max_answer_tokens or (None if source.is_written else ANSWER_TOKENS)
            decoding = digest(limit, at_prediction, *code)
        return Scoring(
            task=source.name,
            cue=scored.cue,
            rows=scored.path,
            split=scored.split.path,
            decided_by=decided_by.key,
            predictions=self.plan.store.stages / f"{decided_by.key}/predictions/{scored.path.stem}-{decoding}.parquet",
            answers=answers,
            metric=source.metric,
            is_monitor=is_monitor,
        )
