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


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    config: Config,
    options: Annotated[list[str] | None, Argument(help="For Snakemake, such as --cores 2 or --profile slurm.")] = None,
) -> None:
    """Run an experiment, and write results/ in this folder."""
    from pipeline_lib.jobs.workflow import run_workflow

    raise typer.Exit(run_workflow(config, options or []))


@app.command()
def report(config: Config) -> None:
    """Build tables, figures and the page from what has finished."""
    from pipeline_lib.jobs.report import write_report
    from pipeline_lib.spec.config_file import load_experiment
    from pipeline_lib.spec.plan import Plan

    plan = Plan(load_experiment(config))
    print(f"{write_report(plan)}\n\nWrote {plan.folder / 'report.html'}")


@app.command()
def evaluate(
    adapter: Annotated[Path, Option(metavar="DIR", help="A PEFT LoRA adapter, or a stage of any method.")],
    tasks: Annotated[str, Option(metavar="A,B", help="The tasks to score.")],
    out: Annotated[Path, Option(metavar="CSV", help="Gets task,test_row,label,prediction.")],
    model: Annotated[str | None, Option(help="A Hub id or folder. By default the one that --adapter names.")] = None,
    data_source: Annotated[
        str | None, Option(metavar="DIR", help="A folder or URL that mirrors the benchmark.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="An experiment that defines your own tasks.")] = None,
    first: Annotated[int | None, Option(min=1, metavar="N", help="Score only each task's first N rows.")] = None,
    max_source_tokens: Annotated[
        int | None, Option(min=16, max=8192, metavar="N", help="The longest prompt. By default the stage's, or 512.")
    ] = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Score a PEFT LoRA adapter or a stage on test rows."""
    from pipeline_lib.commands.evaluate import TestRows, evaluate

    rows = TestRows(tasks, data_source, config, first)
    print(evaluate(adapter, model, rows, out, device=device, max_source_tokens=max_source_tokens, force=force))


def main() -> None:
    # Importing torch makes a million lasting objects. Searching them for cycles slows both start and exit.
    gc.set_threshold(100_000)
    try:
        app(prog_name="cgcl")
    except UserError as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()
