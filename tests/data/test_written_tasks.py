"""Users' own tasks with written answers."""

import json
from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest

from pipeline_lib.data.augment import with_noise
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.overlap import text_keys
from pipeline_lib.data.own import written_examples
from pipeline_lib.data.sampling import drawn_rows
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.data.user_texts import read_texts
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Noise, Split
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.task import Task
from tests.data.helpers import own, own_split, workbook, write
from tests.tiny_models import WORDS

TEXTS = ["第一 {text}", "second"]
REFERENCES = [("标题", "Title, too"), ("only one",)]


def lines(name, records):
    return write(name, "".join(json.dumps(record) + "\n" for record in records))


def read_all(name, **settings):
    return own(train=name, test=name, **settings)


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return {"messages": [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]}


@pytest.fixture(scope="module")
def tokenizer(tiny_llama):
    return PromptTokenizer(tiny_llama, 128)


def test_references_come_as_lists_or_columns_in_every_format(tmp_path):
    listed = pd.DataFrame({"text": TEXTS, "Answer": [list(each) for each in REFERENCES]})
    listed.to_parquet("a.parquet")
    listed.to_json("a.jsonl", orient="records", lines=True)
    listed.to_csv("pandas.csv")
    pd.read_parquet("a.parquet").to_csv("numpy.csv")  # its lists have no commas
    listed.assign(Answer=listed.Answer.map(json.dumps)).to_csv("json.csv", sep=";", encoding="utf-8-sig")
    lines("squad.json", ({"text": t, "answer": {"text": r}} for t, r in zip(TEXTS, REFERENCES, strict=True)))
    write(
        "a.xlsx", workbook(Data=[["text", "a", "b"], [TEXTS[0], " 标题\n", "Title, too"], [TEXTS[1], "", "only one"]])
    )
    files = dict.fromkeys(["a.parquet", "a.jsonl", "pandas.csv", "numpy.csv", "json.csv", "squad.json"], "answer")
    expected = written_examples(TEXTS, REFERENCES, "mine")
    assert [example.references for example in expected.examples] == REFERENCES
    for name, target in (files | {"a.xlsx": ["a", "b"]}).items():
        rows = read_all(name, target=target)
        assert (rows.task, rows.examples) == (expected.task, expected.examples), name
    assert rows.task.prompt(rows.examples[0].text).endswith("\nText: 第一 {text}\nAnswer:")
    assert [row.text for row in read_texts(rows.task, tmp_path / "a.jsonl")] == [row.text for row in rows.examples]


def test_printed_lists_keep_quotes_commas_and_line_breaks():
    random = Random(0)
    pieces = ["it's", '"', ", ", "\\", "\n", "é", "] [", "' '", "a long stretch of words"]
    lists = [[f"{place}{''.join(random.choices(pieces, k=5))}." for place in range(4)] for _ in range(30)]
    for form in (list, lambda items: np.array(items, object)):
        pd.DataFrame({"text": range(30), "target": list(map(form, lists))}).to_csv("a.csv")
        assert [list(row.references) for row in read_all("a.csv", target="target").examples] == lists


def test_an_answer_that_only_looks_like_a_list_stays_whole():
    answers = ['["a", "b"]', "[1] says so"]
    pd.DataFrame({"text": TEXTS, "target": answers}).to_csv("a.csv")
    lines("a.jsonl", [{"text": "x", "target": answers[0]}])
    assert [row.label for row in read_all("a.csv", target="target").examples] == answers
    assert read_all("a.jsonl", target="target").examples[0].references == (answers[0],)


@pytest.mark.parametrize("settings", [{"target": "assistant"}, {"target": "messages"}, {"metric": "token_f1"}])
def test_a_chats_last_turn_is_its_answer(settings):
    rows = read_all(
        lines("a.jsonl", [chat("Hi", "Hello\nthere"), chat("A", "B", "C", "D")]), prompt="{text}", **settings
    )
    assert [(rows.task.prompt(row.text), row.label) for row in rows.examples] == [
        ("Hi", "Hello\nthere"),
        ("user: A\nassistant: B\nuser: C", "D"),
    ]
    with pytest.raises(UserError, match="row 2: the chat does not end in an assistant turn"):
        read_all(lines("a.jsonl", [chat("Hi", "Hello"), chat("Hi")]), **settings)


def test_a_hub_dataset_may_have_written_answers(monkeypatch):
    import datasets

    table = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "answers": [["x", "y"], [], ["z"]]})
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: table)
    rows = own(dataset="lab/questions@abc", test="test", target="answers")
    assert ([row.references for row in rows.examples], rows.origin.dropped_rows) == ([("x", "y"), ("z",)], 1)


def test_the_metric_is_in_no_identity_and_the_limit_is():
    name = lines("a.jsonl", [{"text": text, "target": "x"} for text in "ab"])
    usual, other, limited = (
        own_split("test", train=name, target="target", **more)
        for more in ({}, {"metric": "exact_match"}, {"max_answer_tokens": 9})
    )
    assert (usual.source.metric, other.source.metric) == ("rouge_l", "exact_match")
    assert usual.path == other.path != limited.path
    assert read_split(Split.model_validate_json(limited.model_dump_json())).task.max_answer_tokens == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "t", "label": "l"}, "label applies only to tasks with labels"),
        ({"target": "t", "batches": 2}, "batches applies only to tasks with labels"),
        ({"label": "l", "metric": "rouge_l"}, "give target in place of label"),
        ({"target": ["t", "Text"]}, "named twice among text and target"),
        ({"target": "t", "metric": "bleu"}, "'rouge_l', 'token_f1' or 'exact_match'"),
        ({"target": "t", "prompt": "{labels} {text}"}, r"remove \{labels\}"),
    ],
)
def test_contradictions_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        OwnTask.parse({"train": "a.csv"} | settings, "test")


@pytest.mark.parametrize("target", [" ", [], [""], None])
def test_an_empty_target_is_named(target):
    with pytest.raises(UserError, match=r"a\.jsonl, row 2: the target is empty"):
        read_all(lines("a.jsonl", [{"text": "a", "t": "x"}, {"text": "b", "t": target}]), target="t")


@pytest.mark.parametrize("label", ["The council met on day {}.", "word{}", "long " * 50 + "{}"])
def test_free_text_given_as_a_label_points_to_target(label):
    with pytest.raises(UserError, match="name it as target"):
        own(train=lines("a.jsonl", [{"text": f"text {row}", "label": label.format(row)} for row in range(20)]))


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_held_out_by_text_and_drawn_whatever_their_answers(seed):
    random = Random(seed)
    texts = [f"text {random.randrange(150)}" for _ in range(400)]
    name = lines(
        "a.jsonl", [{"text": text, "t": "usual" if row % 10 else f"rare {row}"} for row, text in enumerate(texts)]
    )
    train, test = (own(part, train=name, target="t") for part in ("train", "test"))
    assert len(train.examples) + len(test.examples) == 400 and not text_keys(train) & text_keys(test)
    assert len(text_keys(test)) == round(0.2 * len(set(texts)))
    small, large = (drawn_rows(train, size, seed).examples for size in (10, 30))
    assert set(small) < set(large) and Counter(row.label for row in large)["usual"] > 20


@pytest.mark.parametrize("seed", range(5))
def test_answers_are_whole_unless_the_user_sets_a_limit(tokenizer, seed):
    random = Random(seed)
    answers = ["".join(random.choices("zqxj Z", k=random.randint(1, 90))).strip() or "z" for _ in range(20)]
    for limit in (None, 12):
        task = written_examples(["red"] * 20, answers, "t", max_answer_tokens=limit).task
        tokenizer.check(task, task.answer_limit(None), ["red"], answers=answers)
        for answer, row in zip(answers, tokenizer.rows(task, ["red"] * 20, answers), strict=True):
            whole = tokenizer.target(answer).tolist()
            is_cut = limit and len(whole) - 1 > limit
            assert row.target.tolist() == (whole[:limit] if is_cut else whole)
            assert len(row.target) <= task.max_answer_tokens + bool(limit)


def test_an_answer_that_would_be_cut_unasked_is_refused(tokenizer):
    answers = ["good", "zq " * 400]
    task = written_examples(["a", "b"], answers, "t").task
    with pytest.raises(UserError, match=r"limited to 512 tokens\..*max_answer_tokens"):
        tokenizer.check(task, 512, answers=answers)
    tokenizer.check(written_examples(["a", "b"], answers, "t", max_answer_tokens=512).task, 512, answers=answers)
    with pytest.raises(UserError, match="cannot write 50% of the answers"):
        tokenizer.check(task, 512, answers=["good", "猫"])


@pytest.mark.parametrize("cut", ["end", "middle", "start"])
@pytest.mark.parametrize("seed", range(4))
def test_shortening_takes_one_stretch_from_the_text(tokenizer, cut, seed):
    random = Random(seed)
    task = Task(name="t", header="what is this\n", labels=(), cut=cut)
    text = " ".join(random.choices(WORDS.split(), k=random.randint(130, 400)))
    [row], whole = tokenizer.rows(task, [text]), tokenizer.backend.encode(task.prompt(text)).ids
    first = row.text_start + {"end": len(row.text), "middle": len(row.text) // 2, "start": 0}[cut]
    assert row.source.tolist() == whole[:first] + whole[first - 128 :]


def test_a_verbatim_answer_follows_its_prompt_directly_and_keeps_its_ends(tokenizer):
    task = Task(name="t", header="", labels=(), is_verbatim=True)
    [row] = tokenizer.rows(task, ["red"], ["good \n"])
    assert tokenizer.backend.decode([*row.source, *row.target]) == "red\nAnswer:good \n"
    assert tokenizer.decode([row.target.tolist()], task) == ["good \n"]
    assert tokenizer.decode([row.target.tolist()]) == ["good"]


@pytest.mark.parametrize("seed", range(3))
def test_noise_spares_what_the_answer_rests_on(wordnet, seed):
    text = "Passage: the old doctor bought 12 large houses near the river. Question: who? (A)doctor B. nurse <EOL>"
    rows = written_examples([text], ["The Doctor."], "t")
    [example] = with_noise(rows, Noise(rate=0.5, copies=8), seed, None).examples
    kept = ["Text:", "Passage:", "the", "doctor", "12", "the", "Question:", "(A)doctor", "B.", "<EOL>"]
    assert example.label == "The Doctor." and example.text not in example.noisy
    assert all([word for word in copy.split() if word in kept] == kept for copy in example.noisy)
