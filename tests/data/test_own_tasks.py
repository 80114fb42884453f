import gzip
import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline_lib.data.checks import check_splits
from pipeline_lib.data.fetch import fetch_split, read_split
from pipeline_lib.data.fields import field_value, free_spans
from pipeline_lib.data.user_texts import read_texts
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.sources import MAX_FILE_BYTES, resolve_source
from tests.data.helpers import BENCHMARK, examples, mirror, own, own_split, pairs, rte_rows, shipped, split, write
from tests.support import SHARED, needs_shared


def table(name, labels, start=0):
    return write(name, "text,label\n" + "".join(f"row {row},{label}\n" for row, label in enumerate(labels, start)))


def with_test(labels, test_labels=None, part="train", **settings):
    files = {"train": table("a.csv", labels), "test": table("b.csv", test_labels or labels, start=5000)}
    return own(part, **files, **settings)


def test_the_prompt_has_the_benchmarks_form():
    write("a.csv", 'Subject,body,kind\nHi,"Late\r\n{again}\xa0now ",b\n,No subject,a\n')
    rows = own(train="a.csv", test="a.csv", text=["subject", "body"], label="kind", instruction="Which team?")
    header = "Task:Classification\nDataset:mine\nWhich team?\nOption: a, b \n"
    assert rows.task.prompt(rows.examples[0].text) == f"{header}subject: Hi\nbody: Late\n{{again}} now\n\nAnswer:"
    assert rows.examples[1].text == "body: No subject\n"
    assert "Option" not in with_test("ab", list_labels=False).task.header


def test_labels_stay_text_in_a_stable_order_with_one_spelling():
    labels = ["True", "NA", "007", "7", " na ", "NA", "1", "1.0", "1"]
    rows = with_test(labels)
    assert rows.task.labels == ("007", "1", "7", "NA", "True") == with_test(labels[::-1]).task.labels
    assert [label for _, label in pairs(rows)] == ["True", "NA", "007", "7", "NA", "NA", "1", "1", "1"]
    assert pairs(with_test(labels, ["TRUE"], "test")) == [("Text: row 5000", "True")]


def test_label_names_rename_merge_and_order():
    listed = with_test(["1", "0.0", "good"], label_names=["poor", "good", "unused"])
    assert (listed.task.labels, [label for _, label in pairs(listed)]) == (("poor", "good"), ["good", "poor", "good"])
    assert with_test("125", label_names={1: "low", 2: "low", 5: "high"}).task.labels == ("low", "high")
    assert [label for _, label in pairs(with_test("12", label_names={1: 2, 2: 3}))] == ["2", "3"]


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("012", {"label_names": ["no", "yes"]}, r"a\.csv, row 4: unknown label '2'"),
        (["a", "", "b"], {}, r"a\.csv, row 3: the label is empty"),
        ("aa", {}, "at least two labels"),
        ([], {}, "has no rows"),
        (["a", "x" * 201], {}, "row 3: the label has over 200"),
        (range(1001), {}, "row 1002: over 1,000 labels"),
        (["C", "C++"], {}, r"'C' and 'C\+\+' cannot be told apart"),
        (["-1", "1"], {}, "cannot be told apart.*label_names"),
        (["?", "a"], {}, r"'\?' would equal an empty answer"),
    ],
)
def test_bad_labels_are_refused(labels, settings, message):
    with pytest.raises(UserError, match=message):
        with_test(labels, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Set train to a file"),
        ({"train": "a.csv", "text": "Label"}, "named twice"),
        ({"train": "a.csv", "test": "b.csv", "held_out": 0.5}, "not both"),
        ({"train": "a.csv", "label_names": [1, 2]}, "value: name"),
        ({"train": "a.csv", "subset": "x"}, "needs the key dataset"),
        ({"train": "missing.csv"}, r"there is no file missing\.csv"),
        ({"dataset": "./missing"}, "neither a folder nor a Hub id"),
    ],
)
def test_bad_settings_are_refused_when_planning(settings, message):
    with pytest.raises(UserError, match=message):
        own_split(**settings)


def test_a_file_over_the_limit_is_refused_when_planning():
    os.truncate(write("a.csv", ""), MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match=r"a\.csv holds .* the limit"):
        own_split(train="a.csv")


def test_an_empty_text_is_refused_and_half_an_emoji_is_not():
    with pytest.raises(UserError, match=r"a\.csv, row 3: there is no text in 'text'"):
        own(train=write("a.csv", "text,label\nx,a\n ,b\n"))
    write("a.json", json.dumps([{"text": "cut \ud83d", "label": "a"}, {"text": "x", "label": "b"}]))
    job = own_split(train="a.json", test="a.json")
    fetch_split(job)
    assert examples(job)[0].text == "Text: cut \ufffd"


def test_the_held_out_split_is_stratified_and_keeps_repeats_together():
    table("a.csv", "a" * 40 + "b" * 10 + "c")
    train, test = own(train="a.csv"), own("test", train="a.csv")
    assert Counter(label for _, label in pairs(test)) == {"a": 8, "b": 2}
    assert sorted(example.row for example in train.examples + test.examples) == list(range(51))
    assert len(own("test", train="a.csv", held_out=0.5).examples) == 25
    write("twice.csv", Path("a.csv").read_text() + Path("a.csv").read_text().upper().partition("\n")[2])
    train, test = own(train="twice.csv"), own("test", train="twice.csv")
    check_splits(train, test)
    assert len(test.examples) == 20


def test_training_depends_on_neither_the_test_file_nor_a_path():
    def paths(**settings):
        return [own_split(part, **settings).path for part in ("train", "test")]

    files = {"train": table("a.csv", "abab"), "test": table("b.csv", "ab", start=9)}
    train, test = paths(**files)
    assert paths(**files | {"train": table("moved/a.csv", "abab")}) == [train, test]
    for change in ({"test": table("c.csv", "bb", start=9)}, {"drop_overlap": True}):
        assert paths(**files | change)[0] == train and paths(**files | change)[1] != test
    for change in ({"test": None}, {"instruction": "Why?"}, {"train": table("d.csv", "abba")}):
        assert paths(**files | change)[0] != train


def test_a_label_that_only_the_test_file_has_is_refused():
    with pytest.raises(UserError, match=r"b\.csv, row 3: unknown label 'c'.*no training row has: 2"):
        with_test("ab", "acc", "test")


def test_test_rows_seen_in_training_are_refused_or_dropped():
    files = {"train": table("a.csv", "abab"), "test": write("b.csv", "text,label\nnew,a\n\nROW  1,b\n")}
    with pytest.raises(UserError, match=r"b\.csv, row 4: .*also occurs in training.*drop_overlap"):
        own("test", **files)
    rows = own("test", **files, drop_overlap=True)
    assert (pairs(rows), rows.origin.dropped_rows) == ([("Text: new", "a")], 1)


def test_overlap_is_tolerated_only_in_the_published_splits(caplog):
    splits = [read_split(split("rte", part, mirror(test=rte_rows(4, start=88)))) for part in ("train", "test")]
    with pytest.raises(UserError, match=r"task 'rte', test row 1: .* 2 of 4"):
        check_splits(*splits)
    check_splits(*(replace(rows, origin=Origin(content_id="upstream")) for rows in splits))
    assert "2 of 4" in caplog.text


def test_an_own_task_with_a_benchmark_name_is_marked():
    source = resolve_source("imdb", {"imdb": OwnTask(train=table("a.csv", "abab"))}, None)
    assert read_split(Split(source=source, part="train")).origin.substitute


def test_a_dataset_folder_is_read_through_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    table("folder/train.csv", "abab")
    table("folder/test.csv", "b", start=9)
    settings = {"dataset": "folder", "test": "test"}
    assert pairs(own("test", **settings)) == [("Text: row 9", "b")]
    train, test = own_split(**settings), own_split("test", **settings)
    table("folder/test.csv", "a", start=9)
    assert own_split(**settings).path == train.path and own_split("test", **settings).path != test.path
    with pytest.raises(UserError, match="cannot load dataset folder, split dev"):
        own("test", dataset="folder", test="dev")


def test_a_hub_dataset_brings_its_label_names(monkeypatch):
    import datasets

    def load_dataset(name, subset, split, revision):
        assert (name, subset, revision) == ("owner/reviews", "en", "abc")
        features = datasets.Features(Text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"]))
        labels = [1, 0] if split == "train" else [-1, -1]
        return datasets.Dataset.from_dict({"Text": [f"{split} 1", f"{split} 2"], "label": labels}, features)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    settings = {"dataset": "owner/reviews@abc", "subset": "en", "test": "test"}
    assert pairs(own(**settings)) == [("Text: train 1", "neg"), ("Text: train 2", "pos")]
    assert own(**settings, label_names={"pos": "good", "neg": "bad"}).task.labels == ("good", "bad")
    with pytest.raises(UserError, match=r"split test: all 2 rows have the label -1.*another split"):
        own("test", **settings)


def test_new_texts_are_formatted_as_the_training_rows_were():
    write("a.csv", "subject,body,label\nHi,Late ,a\n,Alone,b\n")
    rows = own(train="a.csv", test="a.csv", text=["subject", "body"])
    expected = [replace(example, label="") for example in rows.examples]
    assert read_texts(rows.task, Path("a.csv")) == expected
    other = Path(write("b.tsv", "B\tS\nLate\tHi\nAlone\t\n"))
    assert read_texts(rows.task, other, ["s", "b"]) == expected
    with pytest.raises(UserError, match="reads the columns subject, body"):
        read_texts(rows.task, other)
    with pytest.raises(UserError, match="reads 2 columns"):
        read_texts(rows.task, other, ["b"])


def test_a_text_file_holds_one_text_to_a_line():
    texts = read_texts(with_test("ab").task, Path(write("new.txt", '\ufeffone, "two"\r\n\r\nthree\x85four')))
    assert [example.text for example in texts] == ['Text: one, "two"', "Text: three\x85four"]


@needs_shared
@pytest.mark.parametrize("name", BENCHMARK)
def test_new_texts_for_a_benchmark_task_get_its_markers(name):
    rows = shipped(name, "train")
    task, texts = rows.task, [example.text for example in rows.examples[:40]]
    records = [{field.name: field_value(task, text, field.name) for field in task.fields} for text in texts]
    read = read_texts(task, Path(write("new.json", json.dumps(records))))
    assert [example.text.split() for example in read] == [text.split() for text in texts]


@needs_shared
def test_a_file_of_the_benchmark_is_read_as_it_is():
    rows = shipped("sst2", "test")
    texts = read_texts(rows.task, SHARED / "data/CL_Benchmark/SC/SST-2/test.json")
    assert texts == [replace(example, label="") for example in rows.examples]


def test_every_label_stays_in_training_when_one_text_has_several():
    for filler in range(1, 6):
        rows = "".join(f"a{row},x\nb{row},y\n" for row in range(filler + 1))
        write("a.csv", f"text,label\nsame,z\nsame,y\n{rows}")
        assert {label for _, label in pairs(own(train="a.csv", held_out=0.6))} == {"x", "y", "z"}


def test_a_label_of_one_row_is_pointed_out(caplog):
    own(train=write("a.csv", "text,label\na,x\nb,x\nc,y\nd,y\ne,z\n"))
    assert caplog.messages == [
        "a.csv, row 6: no other row has the label 'z'. Check it for a typing error or a stray separator"
    ]


def test_two_names_for_one_value_are_refused():
    with pytest.raises(UserError, match="two names to the value 'X'"):
        with_test("xy", label_names={"x": "good", "X": "bad", "y": "fair"})


def test_the_label_columns_case_is_no_part_of_a_tasks_identity():
    assert own_split(train=table("a.csv", "xy"), label="Label").path == own_split(train="a.csv").path


WORDS = "text,label\nfine,x\nlate,y\ngood,x\nlost,y\n"
STARS = "text,label\n" + "".join(f"review {row},{row % 2 + 1}\n" for row in range(8))


@pytest.mark.parametrize(
    ("content", "row"),
    [
        (WORDS + "Rows exported,4\n", 6),
        (WORDS + "Anzahl der Zeilen,4\n", 6),
        (WORDS + '\nSumme,"1.204,50"\n', 7),
        (WORDS + "Stand der Daten vom,2024-02-01\n", 6),
        (WORDS + "Total,4\nGenerated by,Helpdesk\n", 6),
        (WORDS + "Generated by,Helpdesk\n", 6),
        (WORDS + "4,Total\n", 6),
        (2 * (WORDS + "Total,4\n"), 6),
        (STARS + "Average,1.5\n", 10),
        (STARS + "Anzahl,8\n", 10),
    ],
)
def test_a_footer_is_refused_with_its_row(content, row):
    with pytest.raises(UserError, match=rf"a\.csv, row {row}: .* looks like a footer"):
        own(train=write("a.csv", content))


@pytest.mark.parametrize(
    ("content", "label"),
    [
        (WORDS + "Total rubbish,angry\n", "angry"),
        (WORDS + "The page is not found,404\n", "404"),
        (WORDS + "average,x\n", "x"),
        (STARS + "Superb,5\n", "5"),
        ("text,label\nfine,1\nlate,0\nhm,2\n", "2"),
    ],
)
def test_a_rare_class_or_a_small_file_is_no_footer(content, label):
    assert own(train=write("a.csv", content), test="a.csv").examples[-1].label == label


def test_a_listed_label_is_no_footer():
    rows = own(train=write("a.csv", WORDS + "Total,4\n"), test="a.csv", label_names={"x": "x", "y": "y", 4: "four"})
    assert rows.examples[-1].label == "four"


def test_unlabelled_hub_rows_are_dropped_and_counted(monkeypatch):
    import datasets

    def serve(labels, feature):
        rows = {"text": [None, *(f"row {row}" for row in range(1, len(labels)))], "label": labels}
        features = datasets.Features(text=datasets.Value("string"), label=feature)
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: datasets.Dataset.from_dict(rows, features))

    settings = {"dataset": "owner/reviews", "test": "test"}
    serve([0, 1, -1, None, 0], datasets.ClassLabel(names=["no", "yes"]))
    rows = own(**settings)
    assert (pairs(rows), rows.origin.dropped_rows) == ([("Text: row 1", "yes"), ("Text: row 4", "no")], 3)
    serve([0, -1, 0, 0, 0, 1, 1, 1], datasets.Value("int64"))
    assert (own(**settings).task.labels, own(**settings).origin.dropped_rows) == (("0", "1"), 2)
    serve([0, -1, 0, 1], datasets.Value("int64"))  # here -1 is a class
    assert own(**settings, label_names={-1: "bad", 0: "fair", 1: "good"}).task.labels == ("bad", "fair", "good")
    with pytest.raises(UserError, match="label_names"):
        own(**settings)


def test_a_long_list_of_choices_is_capped_with_close_ones_first():
    message = unknown("label", "shiping", [*(f"class {number}" for number in range(999)), "shipping"])
    assert "choices: shipping, class 0," in message and message.endswith("class 58 and 940 more")


ASKED = '{"messages": [{"role": "user", "content": "fine"}%s]}\n'
ANSWERED = ASKED % ', {"role": "assistant", "content": "x"}'


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("table.txt", "text\tlabel\nfine\tx\nlate\ty\n", None),
        ("commas.txt", "Export\nlabel,Text\nx,fine\ny,late\n", None),
        ("column.txt", "text\nfine\nlate\n", None),
        ("lines", "fine\nlate\n", None),
        ("lines.txt.gz", gzip.compress("fine\r\nlate".encode("utf-16"), mtime=0), None),
        ("headless.tsv", "x\tfine\ny\tlate\n", ["2"]),
        ("header.csv", "id,words\n1,fine\n2,late\n", ["2"]),
        ("chat.jsonl", ANSWERED + (ASKED % "").replace("fine", "late"), None),
    ],
)
def test_new_texts_are_read_as_training_reads_them(name, content, columns):
    texts = read_texts(with_test("ab").task, Path(write(name, content)), columns)
    assert [example.text for example in texts] == ["Text: fine", "Text: late"]


def test_lines_of_text_are_not_taken_for_a_table_nor_a_table_for_lines():
    task, lines = with_test("ab").task, ["text, or call me", "late", "a\tb"]
    texts = read_texts(task, Path(write("new.txt", "\n".join(lines))))
    assert [example.text for example in texts] == [f"Text: {line}" for line in lines]
    table = write("new.txt", "x\tfine\ny\tlate\nx\tgood\n")
    with pytest.raises(UserError, match=r"by number.*--column"):
        read_texts(task, Path(table))
    rows = own(train=table, test=table, text=2, label=1)
    assert pairs(rows) == [("Text: fine", "x"), ("Text: late", "y"), ("Text: good", "x")]
    assert read_texts(rows.task, Path(table)) == [replace(example, label="") for example in rows.examples]


def test_a_template_is_the_whole_prompt_and_only_the_columns_are_free():
    write("a.csv", "subject,body,label\nHi {0},Late {body},{b}\n,Alone,a\n")
    prompt = "{{Pick}} {labels}.\n\nBody: {Body}\nAbout: {subject}\nOf {labels}:"
    rows = own(train="a.csv", test="a.csv", text=["subject", "body"], prompt=prompt)
    first, second = (example.text for example in rows.examples)
    assert rows.task.prompt(first) == "{Pick} a, {b}.\n\nBody: Late {body}\nAbout: Hi {0}\nOf a, {b}:"
    assert rows.task.suffix == "\nOf a, {b}:"
    assert [first[start:end] for start, end in free_spans(rows.task, first)] == ["Late {body}", "Hi {0}"]
    assert [second[start:end] for start, end in free_spans(rows.task, second)] == ["Alone", ""]
    assert [example.text for example in read_texts(rows.task, Path("a.csv"))] == [first, second]


def test_a_template_survives_the_trip_to_a_job_and_is_part_of_the_identity():
    settings = {"train": write("a.csv", WORDS), "test": "a.csv", "text": 1, "label": 2}
    job = own_split(**settings, prompt="Ticket: {text}\nTeam:")
    rows = read_split(Split.model_validate_json(job.model_dump_json()))
    assert rows.task.prompt(rows.examples[0].text) == "Ticket: fine\nTeam:"
    assert len({job.path, own_split(**settings).path, own_split(**settings, prompt="{1}\nTeam:").path}) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "{txt}:"}, "unknown placeholder 'txt'. Did you mean 'text'"),
        ({"prompt": "{text} {label}"}, "unknown placeholder 'label'"),
        ({"prompt": "{text.upper}"}, "unknown placeholder"),
        ({"prompt": "{text} {body}", "text": "body"}, "'body' twice"),
        ({"prompt": "{a}:", "text": ["a", "b"]}, "leaves out the column 'b'"),
        ({"prompt": "{text}:", "text": ["a", "b"]}, "unknown placeholder 'text'"),
        ({"prompt": "{text} }"}, "a lone }"),
        ({"prompt": r"{text}\nTeam:"}, "double quotes"),
        ({"prompt": "{text}:", "instruction": "Why?"}, "instruction would have no effect"),
        ({"prompt": "{text}:", "list_labels": True}, "list_labels would have no effect"),
        ({"header": False}, "as numbers"),
    ],
)
def test_a_bad_template_or_layout_is_refused_when_planning(settings, message):
    with pytest.raises(UserError, match=message):
        OwnTask.parse({"train": "a.csv"} | settings, "test")


@needs_shared
def test_banking77_is_read_as_published():
    rows = own(train=str(SHARED / "data/banking77/train.csv.gz"), test=table("b.csv", "a"), label="category")
    assert (len(rows.examples), len(rows.task.labels)) == (10_003, 77)
