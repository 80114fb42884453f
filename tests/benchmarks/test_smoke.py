"""The benchmarks run and compare like with like. No time is asserted."""

import re
import time
from dataclasses import replace
from functools import partial

import pytest

from benchmarks import comparisons, ours, run
from benchmarks.sides import Side
from pipeline_lib.data.in_memory import examples_from
from tests.chat_models import TEMPLATES, with_chat_template
from tests.tiny_models import save_decoder, save_gpt2, save_t5


class SideInThisProcess(Side):
    """Six more processes would spend most of a minute importing torch."""

    def __init__(self, kind, *arguments):
        self.subject = kind(*arguments)

    def __exit__(self, *_):
        pass

    def call(self, name, *arguments):
        started = time.perf_counter()
        result = getattr(self.subject, name)(*arguments)
        self.seconds = time.perf_counter() - started
        return result

    def peak_gigabytes(self):
        return 0.0


def few_rows(task, part, data_source):
    words = ["apple", "river", "stone", "bird", "music", "market", "red", "blue"]
    texts = [" ".join(words[: length + 1]) for length in range(8)]
    rows = examples_from(texts, ["good", "bad"] * 4, task, "Which?", [])
    return rows if task != "scienceqa" else replace(rows, task=rows.task.model_copy(update={"labels": ()}))


@pytest.fixture(autouse=True)
def small_and_in_this_process(monkeypatch):
    monkeypatch.setattr(comparisons, "Side", SideInThisProcess)
    monkeypatch.setattr(comparisons, "MAX_ANSWER_TOKENS", 8)
    monkeypatch.setattr(comparisons, "UPDATES_BEFORE_ANSWERING", 2)
    monkeypatch.setattr(run, "read_rows", few_rows)
    monkeypatch.setitem(ours.SQUARE_SIZES, "cpu", 64)


def gpt2_with_chat_template(folder):
    with_chat_template(save_gpt2(folder), TEMPLATES["turns"])


@pytest.mark.parametrize(
    ("save", "options", "backbone"),
    [(save_t5, [], "packed"), (save_t5, ["--general"], "general"), (gpt2_with_chat_template, [], "general")],
)
def test_answers_are_compared_and_ratios_are_printed(save, options, backbone, tmp_path, capsys):
    save(tmp_path / "model")
    parts = ["--parts", "training", "evaluation"]
    run.main(["--models", str(tmp_path / "model"), "--tasks", "sst2", "--rows", "6", *parts, *options])

    printed = capsys.readouterr().out
    for ratio in ("training against stock", "evaluation against stock", "against tuned stock"):
        assert re.search(rf"{ratio} +\d+\.\d\dx", printed)
    assert re.search(r"answers equal to stock's +6 of 6 ", printed)
    assert re.findall(r"  backbone +(\w+)", printed) == [backbone] * 2


@pytest.mark.parametrize("save", [partial(save_t5, num_heads=4), save_decoder])
def test_ctranslate2_gives_our_labels_and_our_long_answers(save, tmp_path, capsys):
    pytest.importorskip("ctranslate2")
    save(tmp_path / "model")
    sizes = ["--tasks", "sst2", "--written-tasks", "scienceqa", "--rows", "6", "--answer-tokens", "20"]
    run.main(["--models", str(tmp_path / "model"), *sizes, "--parts", "peer", "long-answers", "library"])

    printed = capsys.readouterr().out
    for ratio in ("evaluation against CTranslate2 in fp32", "CTranslate2 in int8", "oneDNN's fp32 products"):
        assert re.search(rf"{ratio} +\d+\.\d\dx", printed)
    assert re.findall(r"answers equal to its +(.*)", printed) == ["6 of 6"] * 3


def test_the_parts_that_look_closer_print_their_figures(tiny_t5, capsys):
    parts = ["--parts", "overheads", "profile", "memory", "tokenising"]
    run.main(["--models", str(tiny_t5), "--tasks", "agnews", "--rows", "4", *parts])

    printed = capsys.readouterr().out
    for figure in (r"task 1's +\d+\.\d\dx", r"training: .* \d+%", "rows of agnews", r"files +\d+\.\d\dx stock"):
        assert re.search(figure, printed)
