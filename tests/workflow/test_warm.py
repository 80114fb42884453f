"""A job in a fork of a warm process is as a job in a fresh one, and ends with whoever started it."""

import json
import os
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

from pipeline_lib.data.fetch import fetch_split
from pipeline_lib.data.sampling import draw_sample
from pipeline_lib.jobs.calls import Call
from pipeline_lib.jobs.warm.client import DATA, FOLDER_VARIABLE, MODEL, lifeline
from pipeline_lib.jobs.warm.owner import warm_processes
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.data_jobs import Sample, Split
from pipeline_lib.spec.plan import Plan
from tests.workflow.project import Project, processes_in, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked only on Linux")

PLUGIN = """
import atexit, json, os, pathlib, tempfile, time
from pipeline_lib.methods.seqlora import SeqLora

class Spy(SeqLora):
    name, title = "spy", "Spy"

    def attach(self, *arguments):
        import torch

        super().attach(*arguments)
        seen = dict(os.environ, pid=os.getpid(), parent=os.getppid(), threads=torch.get_num_threads())
        pathlib.Path("partial").write_text(json.dumps(seen | {"scratch": tempfile.gettempdir()}))
        os.rename("partial", "seen.json")
        atexit.register(print, "Farewell")
        exec(os.environ.get("DEED", ""))
"""


class Job:
    """A project's first training job, through the rule's own command."""

    def __init__(self, folder, model):
        project = Project(folder, models=[str(model)], methods=["spy"], plugins=["spy.py"], orders={"o": ["colour"]})
        self.folder = folder
        (folder / "spy.py").write_text(PLUGIN)
        with chdir(folder):
            plan = Plan(load_experiment(project.configure()))
            for kind, make in ((Split, fetch_split), (Sample, draw_sample)):
                for job in plan.data.values():
                    if isinstance(job, kind):
                        make(job)
        [self.stage] = plan.stages.values()
        Call(folder).describe_jobs({"job": self.stage.model_dump_json()})

    def start(self, **environment):
        (self.folder / "seen.json").unlink(missing_ok=True)
        Call(self.folder).forced_mark("job").touch()
        command = [sys.executable, "-m", "pipeline_lib.jobs", "train", ".", "job", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | environment, **pipes)

    def run(self, **environment):
        with self.start(**environment) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def seen(self):
        wait_until((self.folder / "seen.json").exists)
        return json.loads((self.folder / "seen.json").read_text())

    def weights(self):
        return (self.folder / self.stage.checkpoint / "state.safetensors").read_bytes()


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """In a folder whose path is too long for a socket's address."""
    scratch = tmp_path_factory.mktemp("warm") / ("it's long " * 20)
    scratch.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(scratch))
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        with warm_processes([MODEL], start_now=True):
            yield Path(os.environ[FOLDER_VARIABLE])


@pytest.fixture
def job(warm, tmp_path, tiny_t5):
    return Job(tmp_path, tiny_t5)


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_a_fork_has_the_jobs_own_surroundings_and_gives_a_fresh_process_s_weights(job, warm, tmp_path):
    threads = min(2, os.cpu_count())
    given = {"OMP_NUM_THREADS": str(threads), "TMPDIR": str(tmp_path), "ODD": "é\udcff\n"}
    done, seen = job.run(**given), job.seen()
    assert (done.returncode, done.stdout) == (0, "Farewell\n" * 2), done.stderr
    assert "3/3" in done.stderr
    assert seen.items() >= (given | {"threads": threads, "scratch": str(tmp_path)}).items()
    assert stat.S_IMODE(warm.stat().st_mode) == 0o700

    server, forked = Path(f"/proc/{seen['parent']}"), job.weights()
    assert "warm.server" in (server / "cmdline").read_text()
    assert len(list((server / "task").iterdir())) == 1  # a fork has no copy of any other thread

    assert job.run(**given, **{FOLDER_VARIABLE: ""}).returncode == 0
    assert job.seen()["parent"] == os.getpid()
    assert job.weights() == forked


@pytest.mark.parametrize(
    ("deed", "status", "last_words"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("raise SystemExit(7)", 7, ""),
        ("os.kill(os.getpid(), 9)", 137, "lack of memory"),
        ("os.kill(os.getpid(), 2); time.sleep(60)", 1, "interrupted"),
    ],
)
def test_the_client_ends_as_its_job_did(job, deed, status, last_words):
    done = job.run(DEED=deed)
    assert done.returncode == status
    assert last_words in done.stderr.splitlines()[-1]


def test_a_plugin_is_read_anew_by_each_job(job):
    assert job.run().returncode == 0
    (job.folder / "spy.py").write_text(PLUGIN.replace("Farewell", "Good-bye"))
    assert "changed after this run was planned" in job.run().stderr


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_ends_with_its_client(job, sent):
    with job.start(DEED="time.sleep(600)") as client:
        pid = job.seen()["pid"]
        client.send_signal(sent)
        wait_until(lambda: not is_running(pid), seconds=30)


def test_jobs_that_would_each_take_every_core_divide_them_while_they_meet(job, tmp_path, tiny_t5):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("there is only one core")
    other, waits = Job(tmp_path / "other", tiny_t5), {"OMP_NUM_THREADS": str(len(cores)), "DEED": "time.sleep(600)"}
    with job.start(**waits) as first, other.start(**waits) as second:
        try:
            pids = job.seen()["pid"], other.seen()["pid"]
            one, two = map(os.sched_getaffinity, pids)
            assert one == cores - two
            second.kill()
            wait_until(lambda: os.sched_getaffinity(pids[0]) == cores, seconds=30)
        finally:
            first.kill()
            second.kill()


OWNER = """
import os, subprocess, sys, time
from pipeline_lib.jobs.warm.owner import warm_processes

with warm_processes(["data"], start_now=False):
    print(os.environ["CGCL_WARM"], flush=True)
    time.sleep(600)
"""


def test_the_first_job_starts_the_process_and_it_goes_when_its_owner_is_killed(tmp_path, monkeypatch):
    project = Project(tmp_path, models=["lab/not-fetched"])
    monkeypatch.chdir(tmp_path)
    [split, *_] = Plan(load_experiment(project.configure())).data.values()
    Call(tmp_path).describe_jobs({"job": split.model_dump_json()})
    monkeypatch.chdir(tmp_path.parent)

    def fetch():
        """Returns the warm process."""
        (tmp_path / split.path).unlink(missing_ok=True)
        done = project.call(sys.executable, "-m", "pipeline_lib.jobs", "fetch", ".", "job")
        assert (done.returncode, done.stderr, (tmp_path / split.path).exists()) == (0, "", True)
        [server] = processes_in(tmp_path)
        return int(server)

    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True) as owner:
        try:
            folder = project.environment[FOLDER_VARIABLE] = owner.stdout.readline().strip()
            first = fetch()
            assert fetch() == first
            os.kill(first, signal.SIGKILL)
            wait_until(lambda: not is_running(first))
            assert fetch() != first
            assert Path(lifeline(folder, DATA)).exists()
        finally:
            owner.kill()
    wait_until(lambda: not processes_in(tmp_path), seconds=30)
    assert not Path(folder).exists()


def test_a_job_runs_by_itself_if_the_warm_process_cannot_start(tmp_path, monkeypatch):
    project = Project(tmp_path, models=["lab/not-fetched"])
    monkeypatch.chdir(tmp_path)
    [split, *_] = Plan(load_experiment(project.configure())).data.values()
    Call(tmp_path).describe_jobs({"job": split.model_dump_json()})
    (tmp_path / "sitecustomize.py").write_text("import os, sys\nif 'warm' in sys.orig_argv[2]: os._exit(1)")
    project.environment["PYTHONPATH"] = str(tmp_path)
    monkeypatch.setenv(FOLDER_VARIABLE, "")
    with warm_processes([DATA], start_now=False):
        done = project.call(sys.executable, "-m", "pipeline_lib.jobs", "fetch", ".", "job")
    assert (done.returncode, split.path.exists()) == (0, True)
    assert "starts more slowly" in done.stderr
