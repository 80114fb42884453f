"""Turns a task's source into a split."""

from pipeline_lib.data.banking77 import read_banking77
from pipeline_lib.data.batches import as_growing
from pipeline_lib.data.benchmark import read_benchmark
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.glosses import read_glosses
from pipeline_lib.data.overlap import separate
from pipeline_lib.data.own import read_own
from pipeline_lib.data.pins import pinned_source
from pipeline_lib.data.superni import read_superni
from pipeline_lib.data.trace import read_trace
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.shipped_tasks import BenchmarkTask, GlossTask, IntentTask, SuperNITask, TraceTask


def fetch_split(job: Split) -> None:
    pinned = (
        job if job.separation else job.model_copy(update={"source": pinned_source(job.source, job.part, job.store)})
    )
    read_split(pinned).write(job.path)


def read_split(job: Split) -> ExampleSet:
    if job.separation:
        return separate(job.separation, job.part)
    source, part = job.source, job.part
    match definition := source.definition:
        case OwnTask():
            return read_own(source, definition, part)
        case SuperNITask():
            return read_superni(source, definition, part)
        case TraceTask():
            return read_trace(source, definition, part)
        case GlossTask():
            rows = read_glosses(source.name, definition, part, job.wordnet)
        case BenchmarkTask():
            rows = read_benchmark(source, definition, part)
        case IntentTask():
            rows = read_banking77(source, definition, part)
    return as_growing(rows) if source.grows else rows
