import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline_lib.commands.config_reference import COMMAND, PAGE, config_reference
from pipeline_lib.errors import UserError
from pipeline_lib.jobs import workload
from pipeline_lib.jobs.workload import stored_size
from pipeline_lib.spec.config_file import load_experiment
from tests.commands.experiments import CONFIG, cgcl, finish, write_experiment
from tests.support import ROOT

_REPORT_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("imported:", *(name for name in ("pandas", "pydantic", "torch") if name in sys.modules)))
from pipeline_lib.cli.main import main
main()
"""


def as_process(*arguments):
    return subprocess.run([sys.executable, "-c", _REPORT_IMPORTS, *map(str, arguments)], capture_output=True, text=True)


def counts(printed):
    return {name: numbers for name, *numbers in re.findall(r"(?m)^(\w+) +([\d,]+) +([\d,]+) +([\d,]+)$", printed)}


def test_help_imports_no_library_of_the_work():
    done = as_process("--help")
    assert done.stdout.endswith("imported:\n")
    documented = re.findall(r"(?m)^## `cgcl (\w+)", (ROOT / "docs" / "commands.md").read_text())
    assert sorted(re.findall(r"(?m)^  ([a-z]+)  ", done.stdout)) == sorted(documented)


@pytest.mark.parametrize("command", ["run", "plan"])
def test_a_mistake_is_one_message_and_a_failing_status(command):
    done = as_process(command, "missing.yaml")
    assert done.returncode == 1
    assert re.fullmatch(r"Error: .*missing\.yaml.*\n", done.stderr)


def test_the_papers_grid_is_costed_before_anything_is_fetched(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    printed = as_process("plan", ROOT / "config" / "config.yaml", "--device", "cpu").stdout
    assert counts(printed)["stages"] == ["4,890", "0", "4,890"]
    assert len(re.findall(r"about [\d,]+ h on a CPU", printed)) == printed.count("an assumed 0.5 TFLOP/s") == 2
    assert "torch" not in printed.splitlines()[-1]
    assert not any(Path().iterdir())


def test_time_follows_this_folders_own_records(tiny_t5):
    plan = write_experiment(tiny_t5)
    assert "an assumed 0.5 TFLOP/s" in cgcl("plan", CONFIG)
    run = finish(plan, stages=1)
    first, second = run.stages
    file = first.checkpoint / "stage.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"seconds": 3000}))

    printed = cgcl("plan", CONFIG)
    assert counts(printed) == {"runs": ["1", "0", "1"], "stages": ["2", "1", "1"], "evaluations": ["2", "1", "1"]}
    assert "this folder's last 1 stage(s)" in printed
    longer = stored_size(second.data[0], 512).tokens / stored_size(first.data[0], 512).tokens
    assert f"training {50 * longer:.0f} min" in printed

    assert "an assumed 200 TFLOP/s" in cgcl("plan", CONFIG, "--device", "cuda")
    Path("results/_store", workload.MET_OLD_CARD).touch()
    assert re.search(r"(?s)one GPU in fp32.*an assumed 5 TFLOP/s", cgcl("plan", CONFIG, "--device", "cuda"))
    shutil.rmtree("results/_store/data")
    stored_size.cache_clear()
    assert "an assumed 0.5 TFLOP/s" in cgcl("plan", CONFIG)


def test_disk_is_near_what_the_checkpoints_then_take(tiny_llama):
    plan = write_experiment(tiny_llama, {"name": "olora", "rank": 64})
    estimate = float(re.search(r"about ([\d.]+) kB more", cgcl("plan", CONFIG))[1])
    finish(plan)
    printed = cgcl("plan", CONFIG)
    assert estimate == pytest.approx(float(re.search(r"Disk: ([\d.]+) kB", printed)[1]), rel=0.3)
    assert counts(printed)["runs"] == ["1", "1", "0"]


def test_a_late_stage_adds_two_blocks_to_the_store():
    stages = write_experiment("lab/unfetched", orders=[4]).runs[0].stages
    first, second, last = (workload.checkpoint_bytes(stages[index], 738e6) for index in (0, 1, 14))
    assert first == pytest.approx(72 * 2 * 2 * 8 * 1024 * 4, rel=0.4)  # T5-large's A and B, for q and v
    assert second == last == 2 * first


def test_what_is_unknown_until_fetched_is_said(tiny_t5):
    write_experiment("lab/unfetched", tasks={"remote": {"dataset": "lab/rows"}}, orders={"one": ["remote"]})
    printed = cgcl("plan", CONFIG)
    assert "lab/unfetched: no estimate until it is fetched" in printed
    assert "until fetched: remote" in printed


def test_init_gives_a_valid_experiment_even_with_its_example_task():
    cgcl("init", "my study")
    file = Path("my study/experiment.yaml")
    assert counts(cgcl("plan", file))["stages"] == ["4", "0", "4"]
    assert Path("my study/slurm/config.yaml").read_text() == (ROOT / "slurm" / "config.yaml").read_text()
    settings, mark, example = file.read_text().partition("# tasks:")
    file.write_text(settings + re.sub(r"(?m)^# ", "", mark + example))
    assert load_experiment(file).tasks["tickets"].text == ("body",)


@pytest.mark.parametrize("name", ["experiment.yaml", "slurm/config.yaml", "slurm"])
def test_init_writes_nothing_if_a_file_is_in_its_way(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    with pytest.raises(UserError, match=name):
        cgcl("init", ".")
    assert [path.read_text() for path in Path().rglob("*") if path.is_file()] == ["mine"]


def test_the_config_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == config_reference(), f"run {COMMAND}"
