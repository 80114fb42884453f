"""The experiment, and what all rules share."""

import atexit
import gc
import sys

from snakemake.settings.types import DeploymentMethod

from pipeline_lib.errors import UserError
from pipeline_lib.jobs.invocation import Invocation
from pipeline_lib.spec.identity import STORE
from pipeline_lib.spec.stages import LOGS, STAGES

gc.set_threshold(100_000)  # the graph is millions of lasting objects, and no garbage

try:
    invocation = Invocation(workflow)
except UserError as error:
    sys.exit(f"Error: {error}")
plan, graph = invocation.plan, invocation.graph
if workflow.is_main_process:
    atexit.register(invocation.sign_off)

ENVIRONMENT = "../../envs/cgcl.yaml"
PYTHON = invocation.python(DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method)
JOB = "{PYTHON} -m pipeline_lib.jobs"
LOGGED = "2>&1 | tee {log:q} >&2"


def experiment_json(_):
    return plan.experiment.model_dump_json()


def job_json(_, output):
    return graph.jobs[output[0]].model_dump_json()


def job_for(pattern, wildcards):
    return graph.jobs[str(pattern).format(**wildcards)]


def undated(paths):
    return [ancient(str(path)) for path in paths]


def data_and_gates(job):
    # Gates belong to the submitting process, which passed them before it queued the job.
    return undated(graph.rows(job) + (graph.gates_before(job) if workflow.is_main_process else []))


def inputs_of(pattern):
    return lambda wildcards: data_and_gates(job_for(pattern, wildcards))
