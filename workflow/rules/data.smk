"""Each task's rows: whole splits, seeded samples, noisy copies, and the rows to score."""

SPLIT, SAMPLE, NOISY, SCORED = (
    STORE / "data" / folder / "{name}.parquet" for folder in ("splits", "samples", "noisy", "scored")
)


rule fetch:
    localrule: True
    input:
        inputs_of(SPLIT),
    output:
        SPLIT,
    log:
        LOGS / "fetch" / "{name}.log",
    params:
        job=job_json,
    conda:
        ENVIRONMENT
    shell:
        JOB + " fetch {params.job:q} " + LOGGED


rule subsample:
    localrule: True
    input:
        inputs_of(SAMPLE),
    output:
        SAMPLE,
    log:
        LOGS / "subsample" / "{name}.log",
    params:
        job=job_json,
    conda:
        ENVIRONMENT
    shell:
        JOB + " subsample {params.job:q} " + LOGGED


rule augment:
    input:
        inputs_of(NOISY),
    output:
        NOISY,
    log:
        LOGS / "augment" / "{name}.log",
    params:
        job=job_json,
    priority: 1
    conda:
        ENVIRONMENT
    shell:
        JOB + " augment {params.job:q} " + LOGGED


rule select_scored_rows:
    localrule: True
    input:
        inputs_of(SCORED),
    output:
        SCORED,
    log:
        LOGS / "select_scored_rows" / "{name}.log",
    params:
        job=job_json,
    conda:
        ENVIRONMENT
    shell:
        JOB + " select {params.job:q} " + LOGGED
