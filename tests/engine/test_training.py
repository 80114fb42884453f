import pytest
import torch

from pipeline_lib.engine.batches import batches
from pipeline_lib.engine.checkpoints import read_record, read_state
from pipeline_lib.engine.progress import DIVERGED
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.methods.base import Item, Method, Penalty
from pipeline_lib.methods.olora import OLora
from pipeline_lib.spec.records import WEIGHTS_FILE
from pipeline_lib.storage.inventory import Inventory
from tests.engine.ranks import sgd
from tests.lessons import history, toy_examples, toy_run, train_all


def test_micro_batches_do_not_change_the_update(tiny_model, monkeypatch):
    monkeypatch.setattr(Method, "optimiser", sgd)
    train = {"steps": 2, "batch_size": 8, "dropout": False, "max_grad_norm": 0}
    whole, in_pairs, singly = (
        train_all(toy_run(tiny_model, "olora+cgcl", tasks=2, train=train, compute={"micro_batch_tokens": tokens}))[-1]
        for tokens in (10_000, 200, 1)
    )
    assert whole["lora.v.B"].abs().max() > 1e-4
    torch.testing.assert_close(in_pairs, whole, atol=1e-7, rtol=1e-4)
    torch.testing.assert_close(singly, whole, atol=1e-7, rtol=1e-4)


def test_a_seed_fixes_the_weights_and_another_seed_changes_them(tiny_model):
    first, again, other = (train_all(toy_run(tiny_model, "olora+cgcl", tasks=1, seeds=[s]))[0] for s in (0, 0, 1))
    torch.testing.assert_close(again, first, atol=0, rtol=0)
    assert not torch.allclose(other["lora.q.A"], first["lora.q.A"], atol=0.01)


def test_dropout_is_on_unless_turned_off(tiny_model):
    on, off = (train_all(toy_run(tiny_model, "olora", tasks=1, train={"dropout": d}))[0] for d in (True, False))
    assert not torch.allclose(on["lora.v.B"], off["lora.v.B"])


def test_batches_run_on_into_the_next_pass_and_its_next_copy():
    sample = toy_examples(count=3, copies=2)
    items = [Item(sample.task, example) for example in sample.examples]
    texts = [item.example.text for batch in batches(items, 4, 3, seed=0) for item in batch]
    for number, copy in enumerate([0, 1, 2, 0]):
        expected = [(example.text, *example.noisy)[copy] for example in sample.examples]
        assert sorted(texts[3 * number : 3 * number + 3]) == sorted(expected)


def test_a_task_smaller_than_a_batch_is_still_learnt(tiny_model):
    run = toy_run(tiny_model, "olora", tasks=1, rows=3, train={"batch_size": 16, "steps": 10, "learning_rate": 0.01})
    train_all(run)
    losses = history(run.stages[0]).loss_ce
    assert losses.iloc[-1] < losses.iloc[0] - 0.2
    assert read_record(run.stages[0].checkpoint).rows == 3


def test_a_nan_fails_the_job_and_leaves_no_checkpoint(tiny_t5, monkeypatch):
    def broken(self, step):
        return {"orthogonality": Penalty(torch.tensor(torch.nan if step == 1 else 0.0), 1.0)}

    monkeypatch.setattr(OLora, "penalties", broken)
    [stage] = toy_run(tiny_t5, "olora", tasks=1).stages
    with pytest.raises(UserError, match="task dbpedia at step 2"):
        train_stage(stage)
    assert not stage.checkpoint.exists()


def test_weights_that_end_as_nan_count_as_divergence_so_that_a_sweep_goes_on(tiny_t5, monkeypatch):
    monkeypatch.setattr(OLora, "end_task", lambda self, lesson: self.state["lora.q.B"].fill_(torch.nan))
    [stage] = toy_run(tiny_t5, "olora", tasks=1).stages
    with pytest.raises(UserError, match=f"{DIVERGED} on task dbpedia: .* lora.q.B"):
        train_stage(stage)
    assert not stage.checkpoint.exists()


def test_bf16_keeps_trained_weights_and_sigma_in_fp32(tiny_model):
    method = {"name": "olora+cgcl", "sigma_start": 1e-3, "sigma_learning_rate": 1e-5}
    run = toy_run(tiny_model, method, tasks=1, train={"precision": "bf16", "learning_rate": 1e-5})
    [state] = train_all(run)
    assert read_record(run.stages[0].checkpoint).machine.precision == "bf16"
    assert {tensor.dtype for tensor in state.values()} == {torch.float32}
    moved = state["log_sigma.lora.q.A"] - torch.tensor(1e-3).log()
    assert 0 < moved.abs().max() < 1e-4


@pytest.mark.parametrize("content", [b"", b"\x02\0\0\0\0\0\0\0{}"])
def test_damaged_weights_are_an_error_that_names_the_file(tiny_t5, content):
    [stage] = toy_run(tiny_t5, "olora", tasks=1).stages
    train_stage(stage)
    (stage.checkpoint / WEIGHTS_FILE).write_bytes(content)
    with pytest.raises(UserError, match=WEIGHTS_FILE):
        read_state(stage.checkpoint, "cpu")


def is_current(stage):
    return Inventory().record(stage) is not None


def test_a_checkpoint_is_stale_once_the_one_before_it_changes(tiny_t5, monkeypatch):
    run = toy_run(tiny_t5, "olora", tasks=2)
    first, second = run.stages
    assert not is_current(first)
    train_all(run)
    assert is_current(second)
    monkeypatch.setattr(Method, "optimiser", sgd)
    train_stage(first)
    assert is_current(first) and not is_current(second)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_an_absent_gpu_fails_at_once(tiny_t5):
    with pytest.raises(UserError, match="device: cpu"):
        train_all(toy_run(tiny_t5, "olora", tasks=1, device="cuda"))
