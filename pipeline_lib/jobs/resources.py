"""Memory and time to ask of a scheduler: a job's workload with a wide margin, as one that exceeds them is killed."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

from pipeline_lib.jobs import workload
from pipeline_lib.jobs.workload import Size, size_file, stored_size, stored_task
from pipeline_lib.spec.stages import Evaluation, Stage

UNKNOWN_PARAMETERS = 7 * 10**9
"""What a dry run assumes of a model that is not yet fetched."""
BYTES_PER_PARAMETER = {"bf16": 4, "fp32": 8, "cpu": 12}
"""Each rank reads the whole model into main memory. On a CPU its activations lie there too."""
BYTES_PER_SCATTER_ENTRY = 48
"""Factorising the features' scatter holds several copies of it."""
START_MINUTES = 10
RETRY_GROWTH = 1.5


def uses_granted_gpus(stage: Stage, granted_gpus: int) -> bool:
    return granted_gpus > 0 and stage.device != "cpu"


def count_ranks(stage: Stage, granted_gpus: int) -> int:
    wanted = stage.compute.ranks
    return min(wanted or granted_gpus, granted_gpus) if uses_granted_gpus(stage, granted_gpus) else wanted or 1


@dataclass(frozen=True)
class Request:
    job: Stage | Evaluation
    gpus: int
    attempt: int

    @property
    def mem_mb(self) -> int:
        statistics = BYTES_PER_SCATTER_ENTRY * workload.random_features(self._stage) ** 2
        each_rank = 4000 + (self._parameters * BYTES_PER_PARAMETER[self._arithmetic] + statistics) / 1e6
        return ceil(each_rank * count_ranks(self._stage, self.gpus) * self._growth)

    @property
    def minutes(self) -> int:
        if isinstance(self.job, Stage):
            operations = workload.TRAINING_OPERATIONS * workload.training_tokens(self.job, self._at_full_length)
        else:
            sizes = [self._at_longest(each.rows) for each in self.job.scorings if each.rows.exists()]
            operations = workload.SCORING_OPERATIONS * workload.scoring_tokens(self._stage, sizes)
        devices = 1 if self._arithmetic == "cpu" else count_ranks(self._stage, self.gpus)
        seconds = operations * self._parameters / (workload.CAUTIOUS_FLOPS[self._arithmetic] * devices)
        return ceil((START_MINUTES + seconds / 60) * self._growth)

    def _at_full_length(self, path: Path, max_tokens: int) -> Size:
        """Until the rows are drawn, `samples: all` counts as a small task. The request is made again after that."""
        if not path.exists():
            return Size(0 if self._stage.samples == "all" else self._stage.samples, max_tokens)
        task = stored_task(path)
        answer = task.answer_limit(self._stage.max_answer_tokens) if task.is_written else 0
        return Size(stored_size(path, max_tokens).rows, max_tokens, answer)

    def _at_longest(self, path: Path) -> Size:
        """Rows to score: twice their estimated length, and answers that never end."""
        assert isinstance(self.job, Evaluation)
        task, limit = stored_task(path), self._stage.train.max_source_tokens
        size, answer = stored_size(path, limit), task.answer_limit(self.job.max_answer_tokens)
        prompt = min(2 * size.tokens, limit)
        return Size(size.rows, prompt, answer) if task.is_written else Size(size.rows, prompt + answer)

    @property
    def _stage(self) -> Stage:
        return self.job if isinstance(self.job, Stage) else self.job.stage

    @property
    def _arithmetic(self) -> str:
        return workload.gpu_precision(self._stage) if uses_granted_gpus(self._stage, self.gpus) else "cpu"

    @property
    def _parameters(self) -> int:
        file, known = size_file(self._stage.model), workload.known_model(self._stage.model)
        return int(file.read_text()) if file.exists() else known[1] if known else UNKNOWN_PARAMETERS

    @property
    def _growth(self) -> float:
        return RETRY_GROWTH ** (self.attempt - 1)
