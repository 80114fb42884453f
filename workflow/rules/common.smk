"""The experiment, and what all rules share."""

import atexit
import gc
import sys

from pipeline_lib.errors import UserError
from pipeline_lib.jobs.calls import job_name
from pipeline_lib.jobs.interpreter import python_command
from pipeline_lib.jobs.invocation import Invocation

gc.set_threshold(100_000)  # the graph is millions of lasting objects, and no garbage

try:
    invocation = Invocation(workflow)
except UserError as error:
    sys.exit(f"Error: {error}")
plan, graph = invocation.plan, invocation.graph
if workflow.is_main_process:
    atexit.register(invocation.sign_off)

LOGS, CALL = plan.store.logs, str(invocation.call.folder)
ENVIRONMENT = "../../envs/cgcl.yaml"
PYTHON = python_command(invocation.uses_conda)
JOB = "{PYTHON} -m pipeline_lib.jobs"
LOGGED = "> {log:q} 2>&1" if invocation.display else "2>&1 | tee {log:q} >&2"


def name_of(_, output):
    """The job finds its description under this name in the call's folder."""
    return job_name(output[0])


def job_for(pattern, wildcards):
    return graph.jobs[str(pattern).format(**wildcards)]


def undated(paths):
    return [ancient(str(path)) for path in paths]


def data_and_preconditions(job):
    # Preconditions belong to the submitting process, which passed them before it queued the job.
    return undated(graph.rows(job) + (graph.preconditions_before(job) if workflow.is_main_process else []))


def inputs_of(pattern):
    return lambda wildcards: data_and_preconditions(job_for(pattern, wildcards))
