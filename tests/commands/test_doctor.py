import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pipeline_lib.cli.main import app
from pipeline_lib.commands import doctor
from tests.commands.experiments import CONFIG, write_experiment


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.split("/")[2]
        code, error = {"open": (200, ""), "gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}[name]
        self.send_response(code)
        self.send_header("X-Error-Code", error)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("model", "verdict", "fix"),
    [
        ("lab/open", "note", "prepare"),
        ("lab/gated", "problem", "accept its terms"),
        ("lab/absent", "problem", "check its name"),
        ("./no/such/folder", "problem", "correct `models`"),
    ],
)
def test_model_access(hub, model, verdict, fix):
    finding = doctor.check_model(model, "prepare")
    assert finding.verdict == verdict
    assert fix in finding.fix


def test_an_unfetched_model_is_a_problem_offline(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "hf download lab/open" in doctor.check_model("lab/open", "prepare").fix


def test_a_gpu_that_torch_cannot_use_is_a_problem(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert [doctor.check_devices(needs_gpu=needs).verdict for needs in (False, True)] == ["ok", "problem"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for build, fix in [(None, "install the CUDA build"), ("13.0", "update the NVIDIA driver")]:
        monkeypatch.setattr("torch.version.cuda", build)
        assert fix in doctor.check_devices(needs_gpu=False).fix


def test_a_bare_machine_gets_each_fix_and_a_failing_status(tiny_t5, tmp_path, monkeypatch):
    Path("deepspeed.py").write_text("raise ImportError('no CUDA_HOME')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CGCL_CACHE", str(tmp_path / "cache"))
    write_experiment(tiny_t5)
    result = CliRunner().invoke(app, ["doctor", str(CONFIG)])
    assert result.exit_code == 0
    for found in ("no CUDA_HOME", "not on PATH: sbatch", "WordNet: not fetched", "a complete folder"):
        assert found in result.stdout
    assert result.stdout.count("Fix: ") == 3
    assert not (tmp_path / "cache").exists()

    write_experiment(tiny_t5, compute={"ranks": 2}, wordnet="nowhere")
    result = CliRunner().invoke(app, ["doctor", str(CONFIG)])
    assert result.exit_code == 1
    assert "problem  DeepSpeed" in result.stdout
    assert "problem  WordNet" in result.stdout
