"""Speeds and sizes for `cgcl plan`: as this working folder recorded them, or else as they usually are."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.data.model_files import model_family, model_folder, parameter_count
from pipeline_lib.errors import UserError
from pipeline_lib.jobs import workload
from pipeline_lib.jobs.workload import Size, stored_size
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.records import RECORD_FILE, EvaluationRecord, Machine, StageRecord
from pipeline_lib.spec.shipped_tasks import BenchmarkTask, GlossTask, IntentTask, SuperNITask, TraceTask
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.store import Store
from pipeline_lib.storage.inventory import Inventory

_LATEST_STAGES = 20


class Speed(NamedTuple):
    """In parameters times tokens a second, on one device."""

    training: float
    scoring: float
    source: str


USUAL_FLOPS = workload.CAUTIOUS_FLOPS | {"cpu": 0.5e12, "bf16": 200e12}
"""By `arithmetic`: round figures for two recent cores and for a recent data-centre card."""

# fmt: off
_TEST_SETS = {
    "agnews": (7600, 100, 4), "amazon": (7600, 151, 5), "boolqa": (3270, 208, 2), "cb": (56, 154, 3),
    "copa": (100, 54, 2), "dbpedia": (7600, 148, 14), "imdb": (7600, 323, 2), "mnli": (7469, 95, 3),
    "multirc": (4848, 418, 2), "noun_kind": (400, 57, 4), "qqp": (7600, 80, 2), "rte": (277, 126, 2),
    "sst2": (872, 63, 2), "subject_field": (300, 53, 4), "verb_kind": (300, 46, 3), "wic": (638, 72, 2),
    "word_class": (400, 56, 4), "yahoo": (7600, 200, 10), "yelp": (7600, 235, 5),
}
"""Upstream's rows, T5's tokens in about 300 prompts of at most 512, and the labels."""
# fmt: on


def unfetched_size(source: Source, part: str) -> tuple[Size, bool]:
    """What a task's split is taken to hold, and whether that is known of this very task."""
    is_train = part == "train"
    match source.definition:
        case BenchmarkTask() | GlossTask() if source.name in _TEST_SETS:
            rows, tokens, classes = _TEST_SETS[source.name]
            return Size(rows, tokens, classes=classes), True
        case IntentTask():
            return Size(1430 if is_train else 440, 30, classes=11), True
        case SuperNITask():
            return Size(1000 if is_train else 100, 200, 10), False
        case TraceTask():
            return Size(500 if is_train else 100, 250, 50), False
    return Size(1000, 150, 30) if source.is_written else Size(1000, 150, classes=5), False


def family_and_parameters(model: ModelRef) -> tuple[str, int] | None:
    """None for a model that is neither fetched nor known."""
    try:
        folder = model_folder(model)
    except UserError:
        if model.is_folder:
            raise
        return workload.known_model(model)
    counted = workload.size_file(model)
    return model_family(folder), int(counted.read_text()) if counted.exists() else parameter_count(model)


def arithmetic(machine: Machine) -> str:
    """`cpu`, or a GPU's precision."""
    return "cpu" if machine.device == "cpu" else machine.precision


def latest_stages(store: Store) -> list[StageRecord]:
    """Of each model in the working folder, whichever experiment made them; the newest first."""
    files: list[Path] = []
    for model in store.stages.glob("*"):
        files += sorted(model.glob(f"*/*/*/checkpoint/{RECORD_FILE}"), key=_age)[:_LATEST_STAGES]
    inventory = Inventory()
    return [record for file in sorted(files, key=_age) if (record := inventory.checkpoint(file.parent))]


def speed_of(model: ModelRef, family: str, kind: str, latest: list[StageRecord]) -> Speed:
    """This model's own records come first, then those of the family's latest model, then a usual rate."""
    alike = [record for record in latest if arithmetic(record.machine) == kind]
    for other in dict.fromkeys([model, *(record.stage.model for record in alike)]):
        with suppress(UserError, FileNotFoundError):  # an earlier experiment's model or data may be gone
            shape, records = family_and_parameters(other), [each for each in alike if each.stage.model.key == other.key]
            if shape and shape[0] == family and (measured := _measure(records, shape[1])):
                return measured
    flops = USUAL_FLOPS[kind]
    source = f"an assumed {flops / 1e12:g} TFLOP/s, until a stage has been trained and scored there"
    return Speed(flops / workload.TRAINING_OPERATIONS, flops / workload.SCORING_OPERATIONS, source)


def _measure(records: list[StageRecord], parameters: int) -> Speed | None:
    trained = training_seconds = scored = scoring_seconds = 0.0
    for record in records:
        stage = record.stage
        assert isinstance(stage, Stage)
        trained += workload.training_tokens(stage, stored_size)
        training_seconds += record.seconds * record.machine.ranks
        for evaluation in map(EvaluationRecord.read, stage.checkpoint.parent.glob("scores-*.json")):
            # Of the task just learnt, so neither copied from an earlier stage nor of a monitored task.
            score = next((each for each in evaluation.scores if each.task == stage.tasks[-1]), None)
            if score and arithmetic(evaluation.machine) == arithmetic(record.machine):
                size = stored_size(stage.data[-1], stage.train.max_source_tokens)
                scored += workload.scoring_tokens(stage, [size._replace(rows=score.rows)])
                scoring_seconds += score.seconds * evaluation.machine.ranks
    if not (trained and scored):
        return None
    source = f"this folder's last {len(records)} stage(s) of {stage.model.name} on {records[0].machine.device}"
    return Speed(parameters * trained / training_seconds, parameters * scored / scoring_seconds, source)


def _age(file: Path) -> float:
    return -file.stat().st_mtime
