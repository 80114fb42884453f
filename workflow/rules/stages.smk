"""One job trains each stage, and one scores it."""

from snakemake.utils import available_cpu_count

from pipeline_lib.jobs.gpus import granted_gpus
from pipeline_lib.jobs.graph import Chains
from pipeline_lib.jobs.resources import Request
from pipeline_lib.jobs.threads import claimed_threads, small_machine_prefix

MARKER = STAGES / "{stage}" / "trained"
SUMMARY = STAGES / "{evaluation}.json"
CORES = workflow.resource_settings.cores or 1
# Inside a cluster job, or under --set-threads, the number of threads is given.
CHOOSES_THREADS = workflow.is_main_process and not workflow.resource_settings.overwrite_threads
LAUNCH = (small_machine_prefix(CORES, available_cpu_count()) if CHOOSES_THREADS else "") + JOB
chains = Chains(plan) if invocation.packs_chains else None


def stage_inputs_of(pattern):
    def inputs(wildcards):
        job = job_for(pattern, wildcards)
        in_line = undated(chains.before[job.key]) if chains else []
        return [str(path) for path in graph.earlier_work(job)] + in_line + data_and_gates(job)

    return inputs


def chain_of(pattern):
    return chains and (lambda wildcards: chains.names[job_for(pattern, wildcards).key])


def request(pattern, amount):
    """A resource that scales with the model, the attempt, and the GPUs that the profile grants."""

    def estimate(wildcards, input, attempt, threads, rulename):
        context = dict(input=input, attempt=attempt, threads=threads, rulename=rulename, async_run=workflow.async_run)
        declared = workflow.get_rule(rulename).resources
        asked = {name: declared[name].evaluate(wildcards, **context).value for name in ("gpu", "gres") if name in declared}
        return getattr(Request(job_for(pattern, wildcards), granted_gpus(asked), attempt), amount)

    return estimate


rule train:
    input:
        stage_inputs_of(MARKER),
    output:
        MARKER,
    log:
        LOGS / "train" / "{stage}.log",
    params:
        job=job_json,
        gpus=lambda _, resources: granted_gpus(resources),
    threads: claimed_threads(CORES)
    resources:
        mem_mb=request(MARKER, "mem_mb"),
        runtime=request(MARKER, "minutes"),
    group:
        chain_of(MARKER)
    # Later stages wait for it. On a cluster that would hold back every score until all training is done.
    priority: lambda _: int(workflow.local_exec)
    conda:
        ENVIRONMENT
    shell:
        LAUNCH + " train {params.job:q} {params.gpus} " + LOGGED


rule evaluate:
    input:
        stage_inputs_of(SUMMARY),
    output:
        SUMMARY,
    log:
        LOGS / "evaluate" / "{evaluation}.log",
    params:
        job=job_json,
        gpus=lambda _, resources: granted_gpus(resources),
    threads: claimed_threads(CORES)
    resources:
        mem_mb=request(SUMMARY, "mem_mb"),
        runtime=request(SUMMARY, "minutes"),
    group:
        chain_of(SUMMARY)
    conda:
        ENVIRONMENT
    shell:
        LAUNCH + " evaluate {params.job:q} {params.gpus} " + LOGGED


if chains:  # one allocation has one partition and one set of GPUs
    of_train, of_evaluate = workflow.get_rule("train").resources, workflow.get_rule("evaluate").resources
    for name in {*of_train, *of_evaluate} - {"mem_mb", "runtime"}:
        of_evaluate[name] = of_train[name] if name in of_train else None
