"""Finds what would spoil an experiment, before any of it is queued."""

from functools import cache
from pathlib import Path

from pipeline_lib.data.checks import check_batch, check_other_task, check_splits
from pipeline_lib.data.encoder_tokenization import open_tokenizer
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.model_files import model_folder
from pipeline_lib.data.overlap import stored_keys
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.model_checks import check_models
from pipeline_lib.spec.data_jobs import NoisySample, Sample, ScoredRows, Split, erased_keys
from pipeline_lib.spec.models import naming_model
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.settings import Experiment
from pipeline_lib.spec.task import Task


def check_experiment(experiment: Experiment) -> None:
    plan = Plan(experiment)
    check_models(plan, is_dry=False)
    checks = _Checks(plan)
    for run in plan.runs:
        stages = run.stages[-1:] if run.method_config.method.is_joint else run.stages
        samples = [checks.sample(path) for stage in stages for path in stage.data]
        scored = [plan.data[scoring.rows] for scoring in run.evaluations[-1].scorings]
        tests = [job.split for job in scored if isinstance(job, ScoredRows) and not job.outside]
        for sample in samples:
            checks.size(sample.split.path, "all" if sample.per_class else sample.size)
        for test in tests:
            for sample in samples:
                checks.overlap(sample.split.path, test.path)
        if run.grid.scenario == "class_incremental":
            tested = {test.source.name: test.path for test in tests}
            checks.batches(tuple((sample.split.path, tested.get(sample.split.source.name)) for sample in samples))
        stage = run.stages[0]
        for split in (*(sample.split for sample in samples), *tests):
            limits = (stage.train.max_source_tokens, stage.max_answer_tokens)
            checks.tokens(run.model.key, stage.chat_template, *limits, split.path, split.source.name in run.tasks)


class _Checks:
    """Each runs once, however many runs ask for it. A split whose texts are erased was checked before that."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.read, self.keys = cache(ExampleSet.read), cache(lambda path: stored_keys([path]))
        self.size, self.overlap, self.tokens = cache(self._size), cache(self._overlap), cache(self._tokens)
        self.tokenizer, self.batches = cache(open_tokenizer), cache(self._batches)

    def sample(self, path: Path) -> Sample:
        job = self.plan.data[path]
        assert isinstance(job, Sample | NoisySample)
        return job.sample if isinstance(job, NoisySample) else job

    def _split(self, path: Path) -> Split:
        split = self.plan.data[path]
        assert isinstance(split, Split)
        return split

    def _size(self, path: Path, size: int | str) -> None:
        if isinstance(self._split(path).source.definition, OwnTask) and isinstance(size, int) and path.exists():
            task = self.read(path).task
            if size < len(task.labels):
                raise UserError(
                    f"task {task.name!r} has {len(task.labels)} labels, but samples draws {size} rows in all, "
                    "so some labels would never be trained. Raise samples, set it to all, or set samples_per: class"
                )

    def _batches(self, splits: tuple[tuple[Path, Path | None], ...]) -> None:
        """Each batch's training and test split. An erased batch no longer says which labels it had."""
        earlier: list[Task] = []
        for place, (train, test) in enumerate(splits):
            if train.exists():
                knows_all = len(earlier) == place
                check_batch(
                    earlier, self.read(train).task, self.read(test) if knows_all and test and test.exists() else None
                )
                earlier.append(self.read(train).task)

    def _overlap(self, train: Path, test: Path) -> None:
        trained, tested = self._split(train).source, self._split(test).source
        if not (test.exists() and (train.exists() or erased_keys(train).exists())):
            return
        if trained.name == tested.name:
            if train.exists():
                check_splits(self.read(train), self.read(test))
        elif not (isinstance(tested.definition, OwnTask) and tested.definition.drop_overlap):
            are_shipped = not any(isinstance(source.definition, OwnTask) for source in (trained, tested))
            if self.keys(train) & self.keys(test):
                check_other_task(self.read(test), trained.name, self.keys(train), are_shipped=are_shipped)

    def _tokens(
        self,
        model: str,
        chat_template: bool,
        source_tokens: int,
        answer_tokens: int | None,
        path: Path,
        is_trained: bool,
    ) -> None:
        if path.exists():
            rows, named = self.read(path), self.plan.models[model]
            with naming_model(named):
                tokenizer = self.tokenizer(model_folder(named), source_tokens, chat_template=chat_template)
                task, texts = rows.task, [example.text for example in rows.examples]
                # Only an answer that is trained on can be cut.
                if not (is_trained and self._split(path).part == "train"):
                    task = task.model_copy(update={"keeps_whole_answers": False})
                answers = [example.label for example in rows.examples]
                tokenizer.check(task, task.answer_limit(answer_tokens), texts, answers=answers)
