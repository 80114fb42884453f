"""The `Learner` as Python users meet it, and the checkpoints that it writes."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline_lib.api import Learner
from pipeline_lib.engine import loop, snapshots
from pipeline_lib.engine.checkpoints import read_record, read_state
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.methods.base import Item, Method
from tests.lessons import history, toy_examples, toy_run, train_all

BRIEFLY = {"steps": 3, "batch_size": 4}


def columns(name):
    examples = toy_examples(name, 9).examples
    return [example.text for example in examples], [example.label for example in examples]


def assert_same_state(one, other):
    torch.testing.assert_close(dict(one), dict(other), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["olora+cgcl", "inclora+recall"])
def test_saving_and_loading_between_tasks_changes_nothing_and_nor_does_another_learner(tiny_model, method):
    unbroken, broken = (
        Learner(tiny_model, method, train=BRIEFLY, device="cpu", compute={"micro_batch_tokens": 128}) for _ in range(2)
    )
    random_state = torch.get_rng_state()
    for name in ("dbpedia", "amazon", "agnews"):
        unbroken.learn(*columns(name), task=name)
        broken.learn(*columns(name), task=name)
        broken.save("saved")
        assert torch.get_rng_state().equal(random_state)
        broken, random_state = Learner.load("saved", device="cpu"), torch.get_rng_state()
    assert_same_state(broken.method.state, unbroken.method.state)
    texts, _ = columns("amazon")
    assert broken.predict(texts, "amazon") == unbroken.predict(texts, "amazon")
    assert sorted(path.name for path in Path().iterdir()) == ["saved"]


def test_it_learns_its_rows_and_answers_with_the_labels_of_every_unnamed_batch(tiny_llama):
    train = {"epochs": 60, "batch_size": 9, "learning_rate": 0.01, "dropout": False}
    learner = Learner(tiny_llama, {"name": "multitask", "target_modules": "all-linear"}, train=train, device="cpu")
    (texts, labels), (more, others) = columns("dbpedia"), columns("amazon")
    learner.learn(texts, labels)
    learner.learn(more, others)
    assert learner.predict(texts + more) == labels + others
    assert len(learner.history) == 120


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learner: learner.learn(["a", "b"], ["x"]), "2 texts and 1 labels"),
        (lambda learner: learner.learn("ab", "xy"), "list of texts"),
        (lambda learner: learner.learn(["a", "b"], ["x", float("nan")]), "labels, row 2: the label is empty"),
        (lambda learner: learner.learn(["a", "b"], ["x", pd.NA]), "labels, row 2: the label is empty"),
        (lambda learner: learner.learn(["a", "b"], targets=["x", pd.NA]), "row 2: .*empty"),
        (lambda learner: learner.learn(["a", " "], ["x", "y"]), "texts, row 2"),
        (lambda learner: learner.predict(["a"]), "nothing has been learnt"),
        (lambda learner: learner.save("out"), "nothing has been learnt"),
        (lambda learner: learner.save(learner.model_folder), "not part of a checkpoint"),
        (lambda learner: learner.learn(["a", "b"], ["x", "y"], task=5), "must be text"),
        (lambda learner: Learner(learner.model_folder, {"name": "olora", "target_modules": ["nope"]}), "nope"),
        (lambda learner: Learner(learner.model_folder, steps=3), "unknown setting 'steps'"),
    ],
)
def test_mistakes_are_named(tiny_t5, call, message):
    with pytest.raises(UserError, match=message):
        call(Learner(tiny_t5, device="cpu"))


def test_recall_does_not_stop_a_second_batch_under_the_same_prompt_from_being_learnt(tiny_llama):
    train = {"epochs": 60, "batch_size": 9, "learning_rate": 0.01, "dropout": False}
    learner = Learner(tiny_llama, {"name": "inclora+recall", "drift_weight": 0}, train=train, device="cpu")
    learner.learn(*columns("dbpedia"))
    texts, labels = columns("amazon")
    learner.learn(texts, labels)
    assert learner.predict(texts) == labels


def test_a_failed_task_leaves_the_learner_as_it_was(tiny_t5, monkeypatch):
    learner = Learner(tiny_t5, "seqlora", train=BRIEFLY, device="cpu")
    learner.learn(*columns("dbpedia"), task="first")
    before = {name: tensor.clone() for name, tensor in learner.method.state.items()}
    monkeypatch.setattr(Method, "rate_factor", lambda self, step, steps: 1 / (2 - step))
    with pytest.raises(ZeroDivisionError):
        learner.learn(*columns("amazon"), task="second")
    assert list(learner.tasks) == ["first"]
    assert_same_state(learner.method.state, before)


@pytest.mark.parametrize("method", ["olora", "progprompt"])
def test_each_frozen_block_is_stored_once_and_a_copy_is_complete(tiny_t5, method):
    run = toy_run(tiny_t5, method)
    last = [train_stage(stage) for stage in run.stages][-1].method.state
    frozen = [file.stat() for stage in run.stages for file in stage.checkpoint.glob("frozen-*")]
    assert (len(frozen), len({file.st_ino for file in frozen})) == (3, 2)
    block = (run.stages[0].checkpoint / "state.safetensors").stat().st_size
    assert [file.st_size for file in frozen] == pytest.approx([block] * 3, abs=100)
    shutil.copytree(run.stages[-1].checkpoint, "copy")
    shutil.rmtree("results")
    assert_same_state(read_state(Path("copy"), "cpu"), last)


@pytest.mark.parametrize("method", ["olora+cgcl", "lfpt5"])
def test_a_long_task_resumes_to_the_same_result(tiny_t5, monkeypatch, method):
    small = {"lfpt5": {"prompt_tokens": 12, "pseudo_attempts": 4, "pseudo_tokens": 24}}
    run = toy_run(tiny_t5, method, tasks=2, train={"steps": 4}, method_settings=small)
    stage, expected = run.stages[1], train_all(run)[1]
    losses, steps_taken, factor = history(stage).loss, [], loop.rate_factor

    def counted(method, train, step, steps):
        steps_taken.append(step)
        if len(steps_taken) == 3:
            raise KeyboardInterrupt
        return factor(method, train, step, steps)

    monkeypatch.setattr(snapshots, "SECONDS_BETWEEN_SNAPSHOTS", 0)
    monkeypatch.setattr(loop, "rate_factor", counted)
    with pytest.raises(KeyboardInterrupt):
        train_stage(stage)
    train_stage(stage)
    assert steps_taken == [0, 1, 2, *range(2, len(losses))]
    assert_same_state(read_state(stage.checkpoint, "cpu"), expected)
    assert history(stage).loss.equals(losses)
    assert not stage.checkpoint.with_name("progress").exists()


def test_tensorboard_gets_the_history(tiny_t5):
    [stage] = toy_run(tiny_t5, "olora", tasks=1).stages
    train_stage(stage)
    events = EventAccumulator(str(stage.store.logs / "tensorboard" / stage.key)).Reload()
    assert [event.value for event in events.Scalars("loss_ce")] == pytest.approx(history(stage).loss_ce.tolist())


@pytest.mark.parametrize(
    ("method", "rows", "train", "updates", "seen"),
    [
        ("olora", 210, {"steps": None, "batch_size": 2}, 105, 210),
        ("olora", 30, {"steps": 2}, 2, 8),
        ("olora", 10, {"steps": None, "epochs": 1}, 3, 10),
        ({"name": "olora+da", "noisy_copies": 4}, 10, {"steps": None, "epochs": 1}, 3, 10),
        ({"name": "olora+da", "noisy_copies": 4, "copies_add_updates": True}, 8, {"steps": None, "epochs": 1}, 10, 8),
    ],
)
def test_the_budget_and_the_rows_seen(tiny_t5, method, rows, train, updates, seen):
    [stage] = toy_run(tiny_t5, method, tasks=1, rows=rows, train=train).stages
    train_stage(stage)
    record = read_record(stage.checkpoint)
    assert (record.updates, record.rows, record.rows_seen) == (updates, rows, seen)


def test_example_gradients_are_each_rows_own_also_without_grad_mode(tiny_model):
    method = train_stage(toy_run(tiny_model, "seqlora", tasks=1).stages[0]).method
    sample = toy_examples(count=3)
    items = [Item(sample.task, example) for example in sample.examples]
    with torch.no_grad():
        found = list(method.example_gradients(items))
    for gradients, row in zip(found, method.encode(items), strict=True):
        direction = gradients["lora.v.B"] / gradients["lora.v.B"].norm()
        nudged = [method.state | {"lora.v.B": method.state["lora.v.B"] + step * direction} for step in (1e-3, -1e-3)]
        up, down = (
            -method.target_log_probs([row], state)[0][range(len(row.target)), row.target].sum() for state in nudged
        )
        assert float(up - down) / 2e-3 == pytest.approx(float(gradients["lora.v.B"].norm()), rel=0.03)
