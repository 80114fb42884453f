import os
import subprocess
import sys

import pandas as pd
import pytest
import torch

from pipeline_lib.engine.checkpoints import read_record, read_state
from pipeline_lib.methods.modifiers.recall import SKETCH
from pipeline_lib.spec.records import HISTORY_FILE
from tests.methods.ranks import run_hosts
from tests.support import ROOT


def comparable(state):
    """Only S Sᵀ of Recall's sketch S is determined, and only that affects its loss."""
    return {name: tensor @ tensor.mT if name.startswith(SKETCH) else tensor for name, tensor in state.items()}


def test_every_host_learns_on_two_ranks_what_it_learns_on_one(tiny_t5, tiny_llama, tmp_path, monkeypatch):
    pytest.importorskip("deepspeed")
    monkeypatch.chdir(tmp_path)
    two = tmp_path / "two"
    two.mkdir()
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    subprocess.run([*launch, "-m", "tests.methods.ranks", tiny_t5, tiny_llama], cwd=two, env=environment, check=True)

    for run in run_hosts([tiny_t5, tiny_llama]):
        host, folders = run.method_config.label, [folder / run.stages[-1].checkpoint for folder in (tmp_path, two)]
        assert read_record(folders[1]).machine.ranks == 2
        assert read_record(folders[1]).counts == read_record(folders[0]).counts
        alone, together = (comparable(read_state(folder, "cpu")) for folder in folders)
        assert together.keys() == alone.keys()
        for name, tensor in alone.items():
            # InfLoRA's A are eigenvectors, which magnify rounding where two eigenvalues are close.
            assert torch.dist(together[name], tensor) <= 3e-3 * tensor.norm(), f"{host}: {name}"
        losses = [pd.read_csv(folder / HISTORY_FILE).filter(regex="loss|grad_norm") for folder in folders]
        pd.testing.assert_frame_equal(*losses, rtol=1e-3, atol=1e-6, obj=host)
