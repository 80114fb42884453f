"""SetFit on the rows that `benchmarks.classifier --write DIR` left, all classes at once. It needs the package setfit.

python benchmarks/setfit_rival.py DIR
"""

import csv
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def read(*files: Path) -> dict[str, list[str]]:
    rows = [row for file in files for row in csv.DictReader(file.read_text("utf-8").splitlines(keepends=True))]
    return {column: [row[column] for row in rows] for column in ("text", "label")}


def main(folder: Path, iterations: int = 2) -> None:
    """Each row gets `iterations` pairs within its class and as many across. The other settings are SetFit's own."""
    train, test = read(*sorted(folder.glob("banking77-*.csv"))), read(folder / "test.csv")
    model, started = SetFitModel.from_pretrained(MODEL, device="cpu"), time.process_time()
    with TemporaryDirectory() as scratch, torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        settings = TrainingArguments(scratch, num_iterations=iterations, save_strategy="no", report_to="none")
        Trainer(model, settings, train_dataset=Dataset.from_dict(train)).train()
    trained = time.process_time()
    right = fmean(answer == label for answer, label in zip(model.predict(test["text"]), test["label"], strict=True))
    print(f"accuracy {100 * right:.2f}; {trained - started:.0f} s to learn, {time.process_time() - trained:.1f} to use")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
