import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline_lib.data.checks import check_splits
from pipeline_lib.data.download import read_verified
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fetch import fetch_split, read_split
from pipeline_lib.errors import UserError
from pipeline_lib.spec.shipped_tasks import shipped_task
from pipeline_lib.spec.sources import SourceFile, blob_id, resolve_source
from tests.data.helpers import BENCHMARK, mirror, rte_rows, shipped, split
from tests.support import SHARED, needs_shared


def fingerprints(job):
    return job.source.train_fingerprint, job.source.test_fingerprint


@needs_shared
def test_prompts_equal_the_golden_ones():
    names = {shipped_task(name).folder.split("/")[1]: name for name in BENCHMARK}
    golden = [json.loads(line) for line in (SHARED / "golden/prompts.jsonl").read_bytes().splitlines()]
    assert len(golden) == 30
    for expected in golden:
        rows = shipped(names[expected["task"]], "test")
        [example] = [example for example in rows.examples if example.row == expected["test_row"]]
        assert (rows.task.prompt(example.text), example.label) == (expected["prompt"], expected["label"])


@needs_shared
@pytest.mark.parametrize("name", BENCHMARK)
def test_every_task_passes_the_checks_and_substitutes_are_marked(name):
    with (SHARED / "data/upstream.tsv").open() as stream:
        upstream = {row["path"]: row for row in csv.DictReader(stream, delimiter="\t")}
    check_splits(shipped(name, "train"), shipped(name, "test"))
    for part in ("train", "test"):
        listed = upstream[f"CL_Benchmark/{shipped_task(name).folder}/{part}.json"]
        assert shipped_task(name).blob_ids[part] == listed["git_blob_sha1"]
        assert shipped(name, part).origin.substitute == (listed["local_copy"] == "substitute")


@needs_shared
def test_unlabelled_mnli_rows_are_dropped_and_counted():
    rows = shipped("mnli", "test")
    assert (len(rows.examples), rows.origin.dropped_rows, rows.examples[-1].row) == (7469, 131, 7599)
    assert {example.label for example in rows.examples} == set(rows.task.labels)


@needs_shared
def test_an_identical_mirror_has_the_identity_of_upstream():
    assert fingerprints(split("cb")) == fingerprints(split("cb", data_source=None))
    assert split("imdb").path != split("imdb", data_source=None).path


@needs_shared
def test_upstream_is_fetched_once_into_the_cache(server, empty_cache, monkeypatch):
    monkeypatch.setattr("pipeline_lib.spec.sources.UPSTREAM", server.url)
    server.files["/configs/instruction_config.json"] = (SHARED / "data/instruction_config.json").read_bytes()
    for path in (SHARED / "data/CL_Benchmark/NLI/CB").iterdir():
        server.files[f"/CL_Benchmark/NLI/CB/{path.name}"] = path.read_bytes()
    job = split("cb", data_source=None)
    for _ in range(2):
        fetch_split(job)
        assert ExampleSet.read(job.path) == shipped("cb", "train")
    assert set(server.requests.values()) == {1}


def test_blob_ids_are_those_of_git():
    assert blob_id(b'["A", "B"]') == "21df2a72953868047e8c360a5cfaf21b920e52dd"


def test_a_download_outlasts_passing_faults_and_repairs_its_cache(server, empty_cache):
    server.files["/f"], server.faults = b"content", ["busy", "cut", "corrupt"]
    file = SourceFile(locations=(f"{server.url}/f",), blob_id=blob_id(b"content"))
    assert read_verified(file) == b"content"
    assert server.requests["/f"] == 4
    (empty_cache / "benchmark" / file.blob_id).write_bytes(b"damaged")
    assert read_verified(file) == b"content"


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "blob id"), ("busy", "HTTP 503"), ("cut", "IncompleteRead")])
def test_a_failed_download_leaves_no_file(server, empty_cache, fault, cause):
    server.files["/f"], server.faults = b"content", [fault] * 4
    with pytest.raises(UserError, match=f"{cause}.*data_source"):
        read_verified(SourceFile(locations=(f"{server.url}/f",), blob_id=blob_id(b"content")))
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_a_missing_file_is_not_asked_for_again(server, empty_cache):
    with pytest.raises(UserError, match="HTTP 404"):
        read_verified(SourceFile(locations=(f"{server.url}/f",)))
    assert server.requests["/f"] == 1


@pytest.mark.parametrize("instructions", ["instruction_config.json", "configs/instruction_config.json"])
def test_a_mirror_is_read_in_either_layout_from_a_folder_or_a_url(server, instructions):
    folder = mirror(instructions=instructions)
    server.files |= {f"/{path}": path.read_bytes() for path in folder.rglob("*.json")}
    by_url = split("rte", data_source=f"{server.url}/mirror/")
    assert not server.requests
    rows = read_split(split("rte", data_source=folder))
    assert rows == read_split(by_url)
    assert rows.task.header == "Task:NLI\nDataset:RTE\nDoes it follow?\nOption: contradiction, entailment \n"
    assert rows.origin.substitute


def test_fingerprints_follow_content_alone():
    def of(folder, **rows):
        return fingerprints(split("rte", data_source=mirror(folder, **rows)))

    train, test = of("a")
    assert of("b") == (train, test)
    new_train, new_test = of("c", test=rte_rows(5, start=200))
    assert new_train == train and new_test != test
    assert of("d", train=rte_rows(5))[0] != train


def test_a_file_that_changed_since_planning_is_refused():
    job = split("rte", data_source=mirror())
    mirror(train=rte_rows(5))
    with pytest.raises(UserError, match=r"train\.json changed"):
        fetch_split(job)
    assert not job.path.exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [({"sentence": "x", "label": "-"}, "row 4: unknown label '-'"), ({"label": "entailment"}, "row 4, sentence")],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(UserError, match=rf"train\.json, {message}"):
        read_split(split("rte", data_source=mirror(train=[*rte_rows(3), row])))


def test_an_unknown_task_or_mirror_is_refused_when_planning():
    with pytest.raises(UserError, match=r"'dbpdia'\. Did you mean 'dbpedia'\?.*noun_kind"):
        resolve_source("dbpdia", {}, None)
    with pytest.raises(UserError, match="data_source 'nowhere'"):
        resolve_source("cb", {}, "nowhere")


def test_planning_imports_nothing_heavy():
    code = (
        "import sys; from pipeline_lib.spec.sources import resolve_source; resolve_source('cb', {}, None); "
        "print({'torch', 'pyarrow', 'nltk', 'requests', 'datasets', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
