import csv
import gzip
import json
from pathlib import Path

import pytest

from pipeline_lib.data.checks import check_splits
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fetch import fetch_split, read_split
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.data.overlap import text_keys
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.settings import SHIPPED_ORDERS
from pipeline_lib.spec.shipped_tasks import shipped_task
from pipeline_lib.spec.sources import UPSTREAMS, resolve_source
from tests.data.helpers import examples, mirror, sample, scored, shipped, split, write
from tests.support import SHARED, SMOLLM, T5_SMALL, needs_shared

SUPERNI, TRACE = SHIPPED_ORDERS["superni-1"], SHIPPED_ORDERS["trace-1"]
QUOREF = "task002_quoref_answer_generation"


def upstream_file(name, part):
    task = shipped_task(name)
    return json.loads(gzip.decompress((SHARED / f"data/{task.benchmark}/{task.folder}/{part}.json.gz").read_bytes()))


def tokenizer_of(model, limit):
    return PromptTokenizer(obtain_model(resolve_model(model)), limit)


@pytest.fixture(scope="module")
def t5():
    return tokenizer_of(T5_SMALL, 512)


@pytest.fixture(scope="module")
def decoder():
    return tokenizer_of(SMOLLM, 1024)


def check(tokenizer, rows):
    texts, answers = ([getattr(row, key) for row in rows.examples] for key in ("text", "label"))
    tokenizer.check(rows.task, rows.task.answer_limit(None), texts[:30], answers=answers)


def fomc(*texts, suffix="\nStance:", instruction="Which way?"):
    return json.dumps([{"prompt": f"{instruction}\nText:\n{text}{suffix}", "answer": "A"} for text in texts]).encode()


def test_both_orders_of_a_benchmark_have_all_its_tasks():
    assert (len(set(SUPERNI)), len(set(TRACE))) == (15, 8)
    assert sorted(SUPERNI) == sorted(SHIPPED_ORDERS["superni-2"])
    assert sorted(TRACE) == sorted(SHIPPED_ORDERS["trace-2"])


@needs_shared
@pytest.mark.parametrize("name", [*SUPERNI, *TRACE])
def test_files_are_pinned_and_substitutes_are_marked(name):
    definition, source = shipped_task(name), resolve_source(name, {}, None)
    with (SHARED / f"data/{definition.benchmark}/upstream.tsv").open() as stream:
        upstream = {row["local_path"]: row for row in csv.DictReader(stream, delimiter="\t")}
    assert source.files.keys() == {"train", "test"}
    for part, file in source.files.items():
        listed, rows = upstream[f"{definition.folder}/{part}.json.gz"], shipped(name, part)
        assert file.locations == ("https://raw.githubusercontent.com/{repo}/{commit}/{path}".format(**listed),)
        assert file.blob_id == listed["git_blob_sha1"]
        assert rows.origin.substitute == (listed["local_copy"] == "substitute")
        assert (
            (rows.task.is_written, rows.task.in_benchmark) == (source.is_written, source.in_benchmark) == (True, True)
        )
    assert (split(name).source.train_fingerprint == source.train_fingerprint) == (name != "meetingbank")
    check_splits(shipped(name, "train"), shipped(name, "test"))


@needs_shared
def test_superni_has_upstreams_prompts_and_every_reference():
    for name in SUPERNI:
        file, rows = upstream_file(name, "test"), shipped(name, "test")
        opening = f"Definition: {file['Definition'][0].strip()}\n\nNow complete the following example -\nInput: "
        for given, example in zip(file["Instances"], rows.examples, strict=True):
            assert rows.task.prompt(example.text) == opening + given["input"] + "\nOutput: "
            outputs = given["output"] if isinstance(given["output"], list) else [given["output"]]
            assert example.references == tuple(map(str.strip, outputs))
    assert sum(bool(row.alternatives) for row in shipped(QUOREF, "test").examples) == 17
    dropped = {name: rows for name in SUPERNI if (rows := shipped(name, "train").origin.dropped_rows)}
    assert dropped == {"task511_reddit_tifu_long_text_summarization": 6}


@needs_shared
@pytest.mark.parametrize("name", TRACE)
def test_trace_has_upstreams_prompts_and_a_perfect_model_writes_its_answers(name, decoder):
    rows = shipped(name, "test")
    task = rows.task
    made = [{"prompt": task.prompt(example.text), "answer": example.label} for example in rows.examples]
    assert made == upstream_file(name, "test")
    for answer in (example.label for example in rows.examples):
        target = decoder.target(answer, task).tolist()
        [written] = decoder.decode([target], task)
        assert written == answer if target[-1] == decoder.end_token else len(target) == 512
    check(decoder, rows)


@needs_shared
def test_t5_takes_all_of_superni_and_is_refused_what_it_cannot_read_or_write(t5):
    for name in SUPERNI:
        check(t5, shipped(name, "train"))
    with pytest.raises(UserError, match=r"c-stance.*cannot read"):
        check(t5, shipped("c-stance", "train"))
    with pytest.raises(UserError, match=r"py150.*cannot write \d+% of the answers"):
        check(t5, shipped("py150", "train"))


@needs_shared
@pytest.mark.parametrize(("name", "model"), [(QUOREF, "t5"), ("py150", "decoder"), ("20minuten", "decoder")])
def test_a_long_prompt_keeps_its_instruction_its_cue_and_the_end_of_its_text(name, model, request):
    tokenizer, rows = request.getfixturevalue(model), shipped(name, "test")
    task, text = rows.task, max((example.text for example in rows.examples), key=len)
    [row] = tokenizer.rows(task, [text])
    whole = tokenizer.backend.encode(task.header + text + tokenizer.suffix(task)).ids
    assert row.shortened and len(row.source) == tokenizer.max_source_tokens
    end = 1000 if name == "py150" else 150
    assert row.source[-end:].tolist() == whole[-end:]
    assert row.source[: row.text_start].tolist() == whole[: row.text_start]
    assert task.header.split()[0] in tokenizer.decode([whole[: row.text_start]])[0]


@needs_shared
@pytest.mark.parametrize("spares", [False, True])
def test_rows_for_tuning_come_from_train_and_share_no_prompt_with_the_drawn_ones(spares):
    job = split("numglue-cm")
    drawn = sample(job, 100, spares_validation=spares)
    tuning = ExampleSet.read(scored(job, outside=drawn).path)
    assert len(examples(drawn)) == 100 and len(tuning.examples) >= 100
    assert not text_keys(tuning) & text_keys(ExampleSet.read(drawn.path))
    assert set(tuning.examples) < set(shipped("numglue-cm", "train").examples)


@needs_shared
def test_upstream_is_verified(server, empty_cache, monkeypatch):
    monkeypatch.setitem(UPSTREAMS, "trace", server.url)
    server.files["/FOMC/train.json"] = gzip.decompress((SHARED / "data/trace/FOMC/train.json.gz").read_bytes())
    server.files["/FOMC/test.json"] = fomc("tampered")
    assert read_split(split("fomc", data_source=None)) == shipped("fomc", "train")
    with pytest.raises(UserError, match="its blob id is not"):
        read_split(split("fomc", "test", data_source=None))


def test_a_mirror_holds_only_what_is_used_packed_or_not_in_a_folder_or_at_a_url(server):
    for part in ("train", "test"):
        write(f"plain/trace/FOMC/{part}.json", fomc(f"{part} {{0}} {{text}}"))
        write(f"packed/trace/FOMC/{part}.json.gz", gzip.compress(fomc(f"{part} {{0}} {{text}}")))
    server.files |= {f"/{path}": path.read_bytes() for path in Path().rglob("*.json*")}
    jobs = [split("fomc", data_source=root + form) for root in ("", f"{server.url}/") for form in ("plain", "packed")]
    assert jobs[0].path == jobs[1].path
    for job in jobs:
        fetch_split(job)
        rows = ExampleSet.read(job.path)
        assert rows == read_split(jobs[0]) and rows.origin.substitute
    assert rows.task.prompt(rows.examples[0].text) == "Which way?\nText:\ntrain {0} {text}\nStance:"
    with pytest.raises(UserError, match="nor a folder that holds superni/"):
        split(QUOREF, data_source="plain")


def test_the_first_benchmark_may_be_packed_too():
    plain = split("rte", data_source=mirror("a"))
    for path in list(mirror("b").rglob("*.json")):
        write(f"{path}.gz", gzip.compress(path.read_bytes()))
        path.unlink()
    packed = split("rte", data_source="b")
    assert (packed.path, read_split(packed)) == (plain.path, read_split(plain))


def test_another_version_of_trace_is_refused():
    write("m/trace/FOMC/train.json", fomc("a"))
    write("m/trace/FOMC/test.json", fomc("b", suffix="\nReasoning:"))
    with pytest.raises(UserError, match=r"test\.json, row 1: .*reasoning"):
        read_split(split("fomc", "test", "m"))
    write("m/trace/FOMC/test.json", fomc("b", instruction="Why?"))
    with pytest.raises(UserError, match="different instructions"):
        check_splits(*(read_split(split("fomc", part, "m")) for part in ("train", "test")))
