"""`make bench`, or `python -m benchmarks.run --help`."""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks import commands
from benchmarks.comparisons import Comparisons, Lines
from benchmarks.golden import golden_rows
from benchmarks.grid import whole_grid
from benchmarks.sides import Side
from benchmarks.workload import SHAPES, TASKS, WRITTEN_TASKS, Workload, read_rows
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.models import resolve_model

WITHOUT_MODEL = {"start-up": commands.start_up, "grid": whole_grid}
USUAL_PARTS = ["peer", "long-answers", "evaluation", "training"]
PARTS = [
    *USUAL_PARTS,
    "library",
    "overheads",
    "profile",
    "memory",
    "tokenising",
    "methods",
    "experiment",
    *WITHOUT_MODEL,
]
WRITTEN_SOURCE_TOKENS = {"t5": 512, "llama": 1024}  # as SuperNI and TRACE have it


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Time cgcl beside CTranslate2, and beside stock transformers and peft."
    )
    parser.add_argument("--models", nargs="+", default=["google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M"])
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=USUAL_PARTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    written = [task for tasks in WRITTEN_TASKS.values() for task in tasks]
    parser.add_argument(
        "--written-tasks", nargs="+", choices=written, metavar="TASK", help="by default SuperNI for T5, and else TRACE"
    )
    parser.add_argument("--answer-tokens", type=int, help="a lower limit on long answers than their task's")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shape", choices=SHAPES, help="random weights of these sizes, with the model's tokeniser")
    parser.add_argument("--general", action="store_true", help="force the general backbone on a packed type")
    parser.add_argument("--rows", type=int, help="test rows a task; by default 128 for T5 and 20 for a decoder")
    parser.add_argument("--updates", type=int, default=1, help="updates a task")
    parser.add_argument("--seed", type=int, default=0, help="chooses the rows")
    parser.add_argument("--data-source", help="a mirror of the benchmark; by default it is fetched")
    parser.add_argument("--golden", type=Path, help="a folder with adapter/ and predictions.csv, to time T5 on")
    parser.add_argument("--older", type=Path, help="another checkout of cgcl, to time training against")
    parser.add_argument("--peer-batch", type=int, help="CTranslate2's batch size, in place of the best that we found")
    parser.add_argument("--keep", type=Path, help="a folder that keeps adapters and converted models for later calls")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args(arguments)
    if options.general and (whole := [part for part in options.parts if part in ("experiment", *WITHOUT_MODEL)]):
        parser.error(f"--general cannot apply to the part {whole[0]}, whose commands choose their own backbone")
    if options.older and not (options.older / "benchmarks" / "ours.py").is_file():
        parser.error(f"--older needs a checkout of cgcl, and {options.older} has no benchmarks/ours.py")
    return options


def show(lines: Lines) -> None:
    for what, figure in lines:
        print(f"  {what:<48}{figure}", flush=True)


def time_model(model: str, options: argparse.Namespace, source: str | None, scratch: Path) -> None:
    workload = Workload(obtain_model(resolve_model(model)).resolve(), options.device, options.shape, options.general)
    rows = options.rows or (128 if workload.family == "t5" else 20)
    print(f"{options.shape or model} on {options.device}, with up to {rows} test rows a task", flush=True)

    def comparisons_on(workload: Workload, tasks: Sequence[str]) -> Comparisons:
        train, test = ([read_rows(task, part, source) for task in tasks] for part in ("train", "test"))
        folder = (options.keep or scratch) / digest(str(workload.folder), options.shape, list(tasks), options.seed)
        folder.mkdir(parents=True, exist_ok=True)
        sizes = (rows, options.updates, options.seed)
        return Comparisons(workload, train, test, *sizes, folder, options.answer_tokens, options.peer_batch)

    on_labels = cache(lambda: comparisons_on(workload, options.tasks))
    if options.golden and workload.family == "t5":
        show(golden_rows(workload, options.golden, source))
    if options.older:
        show(on_labels().older(options.older.resolve(), source))
    for part in options.parts:
        if part == "experiment":
            show(commands.whole_experiment(workload, source, options.seed, scratch))
        elif part == "long-answers":
            written = replace(workload, max_source_tokens=WRITTEN_SOURCE_TOKENS[workload.family])
            show(comparisons_on(written, options.written_tasks or WRITTEN_TASKS[workload.family]).long_answers())
        elif part not in WITHOUT_MODEL:
            show(getattr(on_labels(), part)())


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    source = options.data_source
    if source and Path(source).exists():
        source = str(Path(source).resolve())
    Side.counts_cpu_time = options.cpu_time
    for model in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            time_model(model, options, source, Path(scratch))
    for part in options.parts:
        if part in WITHOUT_MODEL:
            with tempfile.TemporaryDirectory() as scratch:
                show(WITHOUT_MODEL[part](source, Path(scratch)))


if __name__ == "__main__":
    main()
