"""An experiment as one ordinary script: `python -m benchmarks.stock_experiment CONFIG`."""

import sys
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from benchmarks.stock import Stock
from benchmarks.workload import Workload, read_rows, some
from pipeline_lib.data.answers import normalise
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.models import resolve_model


def main(config: Path) -> None:
    [grid] = load_experiment(config).grids
    [tasks], [seed], [samples] = grid.orders.values(), grid.seeds, grid.samples
    stock, tests = Stock(Workload(obtain_model(resolve_model(grid.models[0])), grid.device)), []
    for task in tasks:
        rows = some(read_rows(task, "train", grid.data_source), samples, seed)
        stock.begin_task()
        stock.train(
            replace(rows, examples=list(islice(cycle(rows.examples), grid.train.steps * grid.train.batch_size)))
        )
        tests.append(some(read_rows(task, "test", grid.data_source), grid.test_samples, seed))
        for test in tests:
            answers = stock.answer(test, test.task.answer_limit(grid.max_answer_tokens))
            right = [normalise(a) == normalise(e.label) for a, e in zip(answers, test.examples, strict=True)]
            print(f"after {task}, {test.task.name}: {100 * sum(right) / len(right):.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
