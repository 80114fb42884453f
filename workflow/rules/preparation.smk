"""What must succeed on the submitting host before any job is queued."""

import json


rule fetch_model:
    localrule: True
    output:
        touch(graph.gates / "model-{model}"),
    log:
        LOGS / "fetch_model" / "{model}.log",
    params:
        job=lambda wildcards: plan.models[wildcards.model].model_dump_json(),
    retries: 0
    conda:
        ENVIRONMENT
    shell:
        JOB + " model {params.job:q} " + LOGGED


rule fetch_wordnet:
    localrule: True
    output:
        touch(graph.gates / "wordnet-{place}"),
    log:
        LOGS / "fetch_wordnet" / "{place}.log",
    params:
        job=lambda wildcards: json.dumps({"location": graph.wordnets[wildcards.place]}),
    retries: 0
    conda:
        ENVIRONMENT
    shell:
        JOB + " wordnet {params.job:q} " + LOGGED


rule check:
    localrule: True
    input:
        lambda _: graph.check_inputs(),
    output:
        touch(graph.checked),
    log:
        LOGS / "check" / f"{plan.experiment.name}.log",
    params:
        job=experiment_json,
    retries: 0
    conda:
        ENVIRONMENT
    shell:
        JOB + " check {params.job:q} " + LOGGED


rule prepare:
    """All that needs a network."""
    input:
        graph.checked,
