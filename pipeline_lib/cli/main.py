"""The `cgcl` command."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pipeline_lib.errors import UserError

app = typer.Typer(
    help="Continual learning of language models from a few examples a task.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Config = Annotated[Path, Argument(metavar="FILE", help="An experiment's YAML file.")]
Device = Annotated[Literal["auto", "cuda", "cpu"], Option(help="auto takes a GPU if there is one.")]
Force = Annotated[bool, Option("--force", help="Replace --out if it exists.")]
Source = Annotated[Path, Argument(metavar="FILE", help="An experiment's YAML file, or a stage's folder.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="Selects a run. Beside a stage's folder: where its model is now.")
]
Selector = Annotated[str | None, Option(metavar="NAME", help="Selects a run.")]
Samples = Annotated[str | None, Option(metavar="N", help="Selects a run.")]
Seed = Annotated[int | None, Option(metavar="N", help="Selects a run.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="Beside a stage's folder: the file of its method.")
]
Stage = Annotated[str | None, Option(metavar="N|TASK", help="A stage of the run. By default the last.")]


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="Made if it does not exist.")]) -> None:
    """Start a folder with a commented experiment and a cluster profile."""
    from pipeline_lib.commands.init import start_experiment

    print(start_experiment(folder))


@app.command()
def doctor(
    config: Annotated[Path | None, Argument(metavar="[FILE]", help="An experiment. By default the demo.")] = None,
) -> None:
    """Check devices, DeepSpeed, Slurm, WordNet and model access."""
    from pipeline_lib.commands.doctor import examine

    findings = examine(config)
    print("\n".join(map(str, findings)))
    raise typer.Exit(any(finding.verdict == "problem" for finding in findings))


@app.command()
def plan(
    config: Config,
    device: Annotated[Literal["auto", "cuda", "cpu"], Option(help="The device to estimate for.")] = "auto",
) -> None:
    """Count an experiment's work, and estimate its time and disk."""
    from pipeline_lib.commands.plan import describe_plan

    print(describe_plan(config, device))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    config: Config,
    options: Annotated[list[str] | None, Argument(help="For Snakemake, such as --cores 2 or --profile slurm.")] = None,
) -> None:
    """Run an experiment, and write results/ in this folder."""
    from pipeline_lib.jobs.workflow import run_workflow

    raise typer.Exit(run_workflow(config, options or []))


@app.command(context_settings={"ignore_unknown_options": True})
def tune(
    config: Config,
    out: Annotated[Path, Option(metavar="FILE", help="Gets the experiment with the best settings of each sweep.")],
    options: Annotated[list[str] | None, Argument(help="For Snakemake, such as --cores 2 or --profile slurm.")] = None,
    force: Force = False,
) -> None:
    """Run the sweeps on validation rows, and write the experiment with each method's winner."""
    from pipeline_lib.commands.tune import tune

    print(tune(config, out, options or [], force=force))


@app.command()
def clean(
    rows: Annotated[
        list[str] | None, Option(metavar="TASK", help="Instead, erase every stored copy of this task's texts.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", "-n", help="Only list what would go.")] = False,
) -> None:
    """Remove from results/_store/ what no experiment needs."""
    from pipeline_lib.commands.clean import clean
    from pipeline_lib.spec.store import WORKING_STORE

    print(clean(WORKING_STORE, rows or [], dry_run=dry_run))


@app.command()
def status(config: Config) -> None:
    """Show which runs are done, running and failed."""
    from pipeline_lib.commands.status import describe_status

    print(describe_status(config))


@app.command()
def report(config: Config) -> None:
    """Build tables, figures and the page from what has finished."""
    from pipeline_lib.jobs.report import write_report
    from pipeline_lib.spec.config_file import load_experiment
    from pipeline_lib.spec.plan import Plan
    from pipeline_lib.storage.claims import claim

    plan = Plan(load_experiment(config))
    claim(plan, config)
    print(f"{write_report(plan)}\n\nWrote {plan.folder / 'report.html'}")


@app.command()
def tables(
    scores: Annotated[list[Path], Argument(metavar="SCORES...", help="scores.csv files, or their folders.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write them to DIR/tables/ as CSV and LaTeX.")] = None,
    reference: Annotated[str | None, Option(metavar="NAME", help="The method to test the others against.")] = None,
    decimals: Annotated[int, Option(metavar="N", help="Decimal places of the scores.")] = 2,
    notes: Annotated[bool, Option(help="Put the caption and notes under each LaTeX table.")] = True,
) -> None:
    """Rebuild the main, metrics and statistics tables from scores alone."""
    from pipeline_lib.commands.tables import rebuild_tables

    print(rebuild_tables(scores, out, reference, decimals=decimals, latex_notes=notes))


@app.command()
def evaluate(
    tasks: Annotated[str, Option(metavar="A,B", help="The tasks to score.")],
    out: Annotated[Path, Option(metavar="CSV", help="Gets task,test_row,label,prediction.")],
    adapter: Annotated[
        Path | None,
        Option(metavar="DIR", help="A PEFT LoRA adapter, a whole model, or a stage. Without it, the bare --model."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A Hub id or folder. By default the one that --adapter names.")
    ] = None,
    data_source: Annotated[
        str | None, Option(metavar="DIR", help="A folder or URL that mirrors the benchmark.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="An experiment that defines your own tasks.")] = None,
    first: Annotated[int | None, Option(min=1, metavar="N", help="Score only each task's first N rows.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="By default each task's own.")] = None,
    answers: Annotated[
        Literal["auto", "generate", "rank"] | None,
        Option(help="Whether a label is written or ranked. By default as the stage was scored."),
    ] = None,
    max_source_tokens: Annotated[
        int | None, Option(min=16, max=8192, metavar="N", help="The longest prompt. By default the stage's, or 512.")
    ] = None,
    no_chat_template: Annotated[
        bool, Option("--no-chat-template", help="For another tool's adapter that was trained on plain prompts.")
    ] = False,
    plugins: Plugins = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Score a model, a PEFT LoRA adapter or a stage on test rows."""
    from pipeline_lib.commands.evaluate import TestRows, evaluate

    rows = TestRows(tasks, data_source, config, first)
    files = tuple(plugins or ())
    print(
        evaluate(
            adapter,
            model,
            rows,
            out,
            device=device,
            metric=metric,
            answers=answers,
            max_source_tokens=max_source_tokens,
            chat_template=not no_chat_template,
            plugins=files,
            force=force,
        )
    )


@app.command()
def learn(
    file: Annotated[Path, Argument(metavar="FILE", help="A table of examples: CSV, TSV, Excel, JSON or Parquet.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    source: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="Go on from this folder, or from a stage of this experiment's file."),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="By default all-mpnet-base-v2, or flan-t5-small where a model must write."),
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="By default prototypes, or inclora+recall for a language model's named task."),
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="NAME|N", help="The text's column, by default text. May be repeated.")
    ] = None,
    label: Annotated[str | None, Option(metavar="NAME|N", help="The label's column, by default label.")] = None,
    target: Annotated[
        list[str] | None, Option(metavar="NAME|N", help="In place of --label: the column of written answers.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="Learn a task of its own. Without it, labels join one growing set.")
    ] = None,
    instruction: Annotated[str | None, Option(metavar="TEXT", help="The question that opens its prompts.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method or of train.")
    ] = None,
    held_out: Annotated[
        float, Option(metavar="SHARE", help="A trial run is scored on this share of the rows; 0 skips it.")
    ] = 0.2,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="By default 0. With --from, it selects a run.")] = None,
    samples: Samples = None,
    order: Selector = None,
    stage: Stage = None,
    plugins: Plugins = None,
    device: Device = "auto",
) -> None:
    """Learn one table of examples, from a model or on top of what was learnt before."""
    from pipeline_lib.commands.learn import Table, learn_table
    from pipeline_lib.storage.selection import Selectors

    table, chosen = (
        Table(file, text, label, target, task, instruction),
        Selectors(model, method, samples, order, seed, stage),
    )
    print(
        learn_table(
            table,
            out,
            source,
            chosen,
            assignments or (),
            held_out=held_out,
            plugins=tuple(plugins or ()),
            device=device,
        )
    )


@app.command()
def predict(
    source: Source,
    texts: Annotated[
        Path, Argument(metavar="TEXTS", help="A table in any format that training reads, or a text a line.")
    ],
    out: Annotated[Path, Option(metavar="CSV", help="Gets row,text,prediction,is_label,shortened,confidence.")],
    task: Annotated[str | None, Option(metavar="NAME", help="Whose prompt to use, if the stage has several.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME|N", help="Once for each field of the task. By default as in training.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="K", help="Give each text's K best labels.")] = 1,
    min_confidence: Annotated[
        float, Option(min=0, max=1, metavar="P", help="Leave out the labels whose confidence is lower.")
    ] = 0.0,
    model: Model = None,
    method: Selector = None,
    samples: Samples = None,
    order: Selector = None,
    seed: Seed = None,
    stage: Stage = None,
    plugins: Plugins = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Label a file of new texts with a finished stage."""
    from pipeline_lib.commands.predict import label_file
    from pipeline_lib.storage.selection import Selectors, find_stage

    saved = find_stage(source, Selectors(model, method, samples, order, seed, stage), tuple(plugins or ()))
    print(
        label_file(saved, texts, out, task, column, device=device, force=force, top=top, min_confidence=min_confidence)
    )


@app.command()
def export(
    source: Source,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    merged: Annotated[bool, Option("--merged", help="Write a whole model in fp32, not an adapter.")] = False,
    model: Model = None,
    method: Selector = None,
    samples: Samples = None,
    order: Selector = None,
    seed: Seed = None,
    stage: Stage = None,
    plugins: Plugins = None,
) -> None:
    """Write a stage as a standard PEFT adapter, or as a merged model."""
    from pipeline_lib.commands.export import export_stage
    from pipeline_lib.storage.selection import Selectors, find_stage

    saved = find_stage(source, Selectors(model, method, samples, order, seed, stage), tuple(plugins or ()))
    print(export_stage(saved, out, merged=merged))


def main() -> None:
    # Importing torch makes a million lasting objects. Searching them for cycles slows both start and exit.
    gc.set_threshold(100_000)
    try:
        app(prog_name="cgcl")
    except UserError as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()
