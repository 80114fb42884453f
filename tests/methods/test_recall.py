from collections import Counter

import pytest
import torch

from pipeline_lib.methods.lora import CURRENT, blocks
from pipeline_lib.methods.modifiers.recall import SKETCH
from pipeline_lib.methods.parts.moments import BlockInputs, input_moments, low_rank_sketch
from pipeline_lib.spec.registry import build_method
from tests.methods.courses import assert_same_logits, logits

METHOD = "inclora+recall"
OFF = {"recall_weight": 0, "drift_weight": 0, "cooldown": 0}


def test_with_its_additions_off_it_is_its_host(trained, tiny_model):
    alone, idle = trained(tiny_model, "inclora"), trained(tiny_model, METHOD, **OFF)
    assert idle.last.state.keys() == alone.last.state.keys()
    assert_same_logits(logits(idle.last, alone.rows(0)), logits(alone.last, alone.rows(0)))


def test_probes_are_current_texts_spread_evenly_over_the_earlier_prompts_and_their_labels(plan, tiny_model):
    course = plan(tiny_model, METHOD, train={"steps": 10}).train()  # enough updates to reach all 20 probes
    method = course.begun(2)
    expected = {
        (row.source.tobytes(), row.target.tobytes()): task.name
        for task in method.tasks[:2]
        for label in task.labels
        for row in method.tokenizer.rows(
            task, [example.text for example in course.samples[2].examples], [label] * 8, 48
        )
    }
    found = Counter(expected[row.source.tobytes(), row.target.tobytes()] for row in method.probes)
    assert found == {"dbpedia": 10, "amazon": 10}


def test_only_the_probes_that_the_updates_reach_are_recorded(course):
    method, batch = course.begun(2), course.lesson(2).items[:4]
    assert [row for step in range(3) for row in method.terms(batch, step)["recall"].rows] == method.probes
    assert len(method.recorded.kept) == 6


def test_the_teacher_is_the_previous_checkpoint(course):
    term = course.begun(2).terms(course.lesson(2).items[:4], 5)["recall"]
    assert len(term.rows) == 2  # 3/8 of a batch of 4, rounded up
    before = logits(course.after(1), term.rows)
    assert_same_logits(torch.cat(term.teacher).to(before.dtype), before.float().log_softmax(-1).to(before.dtype))


@pytest.mark.parametrize("host", ["inclora", "seqlora"])
def test_both_terms_start_each_task_at_zero_even_under_dropout(plan, tiny_t5, host):
    course = plan(tiny_t5, {"name": f"{host}+recall", "learning_rate": 0.05}, tasks=2, train={"dropout": True}).train()
    first, last = (course.histories[1].iloc[step] for step in (0, -1))
    assert first["loss_drift"] == 0 < last["loss_drift"]
    assert abs(first["loss_recall"]) < 0.02 * last["loss_recall"]


def test_drift_is_the_relative_change_of_outputs_on_the_earlier_inputs(trained, tiny_model):
    course = trained(tiny_model, METHOD, tasks=2, sketch_rank=256)
    moments, method = input_moments(course.after(0), course.lesson(0).items), course.begun(1)
    method.state |= {name: course.last.state[name] for name in method.trainable}
    shares = []
    for name, block in blocks(method.state, CURRENT).items():
        inputs = BlockInputs(method).at_sites(moments, name)
        base = torch.stack(method.model.base_weights(name)).float()
        changed, unchanged = (((weight @ inputs) * weight).sum((1, 2)) for weight in (4 * block.B @ block.A, base))
        shares.append(changed / unchanged)
    torch.testing.assert_close(method.penalties(0)["drift"].value, torch.cat(shares).mean(), rtol=0.02, atol=0)


def test_the_sketch_keeps_its_size_and_weighs_tasks_equally(trained, tiny_model):
    small, whole = (trained(tiny_model, METHOD, tasks=2, sketch_rank=rank) for rank in (4, 256))
    assert [state[SKETCH].shape[1:] for state in small.states] == [(small.last.model.width, 4)] * 2
    for tasks, state in enumerate(whole.states, 1):
        energies = state[SKETCH].square().sum((1, 2))
        torch.testing.assert_close(energies, torch.full_like(energies, tasks), rtol=1e-3, atol=0)


def test_a_sketch_is_the_best_of_its_rank():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(3, 500, 40, generator=generator) * 0.7 ** torch.arange(40)
    moments = inputs.mT @ inputs
    sketch = low_rank_sketch(moments, 5, generator)
    energies, directions = (part[..., -5:] for part in torch.linalg.eigh(moments))
    torch.testing.assert_close(sketch @ sketch.mT, directions * energies[:, None] @ directions.mT, atol=0.05, rtol=0)


@pytest.mark.parametrize("part", [{"recall_weight": 20}, {"drift_weight": 1000}])
def test_each_part_alone_holds_the_first_tasks_answers_nearer_than_the_host_does(plan, tiny_model, part):
    def moved(settings):
        method = {"name": METHOD, "learning_rate": 0.01, **OFF, **settings}
        course = plan(tiny_model, method, tasks=2, train={"steps": 20}).train()
        before, after = (logits(each, course.rows(0)).float().log_softmax(-1) for each in course.methods)
        return torch.nn.functional.kl_div(after, before, reduction="sum", log_target=True)

    assert moved(part) < moved({}) / 2


@pytest.mark.parametrize(("cooldown", "factors"), [(0.5, [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]), (0, [1] * 8)])
def test_the_rate_falls_over_the_cooldown(cooldown, factors):
    method = build_method(METHOD, {"cooldown": cooldown})
    assert [method.rate_factor(step, 8) for step in range(8)] == factors
