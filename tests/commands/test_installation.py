"""The built wheel, in a new environment outside the checkout."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd

from tests.commands.experiments import CONFIG, write_experiment
from tests.support import ROOT

OWN_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "my-methods"
version = "1"

[project.entry-points."cgcl.methods"]
shrunk = "my_methods:Shrunk"
"""
OWN_METHOD = """
from pipeline_lib.methods.base import Penalty
from pipeline_lib.methods.seqlora import SeqLora


class Shrunk(SeqLora):
    name = "shrunk"
    title = "Shrunk LoRA"

    class Settings(SeqLora.Settings):
        strength: float = 0.1

    def penalties(self, step):
        size = sum(self.state[name].square().sum() for name in self.trainable)
        return {"size": Penalty(size, self.settings.strength)}
"""


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_runs_a_users_method_on_a_users_csv(tiny_t5, tmp_path):
    project, wheels, home = tmp_path / "project", tmp_path / "wheels", tmp_path / "new environment"
    project.mkdir()
    (project / "pyproject.toml").write_text(OWN_PROJECT)
    (project / "my_methods.py").write_text(OWN_METHOD)
    pip, python, cgcl = [sys.executable, "-m", "pip"], home / "bin" / "python", home / "bin" / "cgcl"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, ROOT, project)
    venv.create(home, symlinks=True)
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", "--no-compile", *wheels.iterdir())
    # This lends the dependencies. Python does not follow .pth files in turn, so the checkout stays out of reach.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    where = run(python, "-c", "import sys, pipeline_lib; print(pipeline_lib.__file__, *sys.path, sep='\\n')").split(
        "\n"
    )
    assert Path(where[0]).is_relative_to(home)
    assert str(ROOT) not in where

    run(cgcl, "init", ".")
    assert "stages" in run(cgcl, "plan", "experiment.yaml")
    write_experiment(tiny_t5, "seqlora", orders={"mine": ["colours"]})
    CONFIG.write_text(CONFIG.read_text().replace("methods: seqlora", "methods: [{name: shrunk, strength: 0.5}]"))
    assert "Shrunk LoRA" in run(cgcl, "run", CONFIG, "--cores", 2)

    scores = pd.read_csv("results/trial/scores.csv")
    assert scores[["method", "task", "rows"]].to_numpy().tolist() == [["shrunk", "colours", 6]]
    [history] = Path("results").rglob("history.csv")
    assert (pd.read_csv(history)["loss_size"] > 0).all()
    assert Path("results/trial/report.html").exists()
