"""Scores, tables, figures and the page, in `results/<name>/`."""

from pipeline_lib.jobs.score import rows_to_score, score_marker, written_scorings

SCORED = score_marker(plan)


rule score:
    """Written answers get their task's metric here. Right labels were counted when they were stored."""
    localrule: True
    input:
        lambda _: graph.results + undated(rows_to_score(graph)),
    output:
        SCORED,
    log:
        LOGS / "score" / f"{plan.experiment.name}.log",
    params:
        job=name_of,
    retries: 0
    conda:
        ENVIRONMENT
    message:
        "Score the written answers"
    shell:
        JOB + " score {CALL:q} {params.job} " + LOGGED


rule report:
    localrule: True
    input:
        lambda _: graph.results + [SCORED] * bool(written_scorings(plan)) + invocation.checks_before_report,
    output:
        invocation.report_marker,
        report(str(plan.folder / "report.html"), category="Results", labels={"content": "Tables and figures"}),
        report(str(plan.folder / "scores.csv"), category="Results", labels={"content": "Every score"}),
    log:
        LOGS / "report" / f"{plan.experiment.name}.log",
    params:
        job=name_of,
    retries: 0
    conda:
        ENVIRONMENT
    message:
        "Write {output[1]} and the tables"
    shell:
        JOB + " report {CALL:q} {params.job} " + LOGGED
