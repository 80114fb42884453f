"""Recall after tasks of written answers, and the size of its teacher."""

from dataclasses import replace

import pytest
import torch

from pipeline_lib.engine.learner import Learner
from pipeline_lib.methods.parts import teachers
from pipeline_lib.methods.parts.teachers import TOP_TOKENS, TopTokens, divergence
from pipeline_lib.modeling.generation import generate
from pipeline_lib.spec.task import Task
from tests.lessons import toy_examples
from tests.methods.courses import assert_same_logits, logits

STEPS = {"steps": 4, "batch_size": 4, "dropout": False}


def written(name, rows="dbpedia", **prompt):
    """Its answers are the first words of its texts."""
    sample = toy_examples(rows)
    examples = [replace(example, label=" ".join(example.text.split()[:3])) for example in sample.examples]
    return replace(sample, task=Task(name=name, labels=(), **prompt), examples=examples)


def methods_after(model, samples, name="inclora+recall", train=STEPS, **settings):
    learner = Learner(model, {"name": name, "learning_rate": 0.01, **settings}, train=train, device="cpu")
    return [learner.learn_examples([sample]) or learner.method for sample in samples]


def test_written_probes_follow_the_earlier_models_own_answers_within_both_limits(tiny_model):
    samples = [
        written("bare", header="", suffix=""),
        written("brief", header="Title of\n", max_answer_tokens=3),
        toy_examples("amazon"),
        written("last", "agnews", header="Title from\n"),
    ]
    *_, before, method = methods_after(tiny_model, samples, probes=6, probe_answer_tokens=5)
    end, recorded, kinds = method.tokenizer.end_token, method.recorded.of(range(6)), []
    for row, teacher in zip(method.probes, recorded, strict=True):
        [header] = method.tokenizer.decode([row.source[: row.text_start].tolist()])
        kinds.append(header[:4])
        expected = logits(before, [row]).log_softmax(-1)
        if header.startswith("Task"):
            assert_same_logits(teacher, expected)
            continue
        limit, adaptation = 3 if header else 5, before.adapt(before.state, [row], 2)
        asked = replace(row, target=row.target[:0])
        [answer] = generate(before.model, [asked], lambda _, own=adaptation: [own], end_token=end, max_tokens=limit)
        assert row.target.tolist() == [*answer, end][:limit]
        assert teacher.log_probs.shape == (len(row.target), TOP_TOKENS + 1)
        assert_same_logits(teacher.log_probs[:, :-1], expected.topk(TOP_TOKENS).values)
    assert sorted(kinds) == ["", "", "Task", "Task", "Titl", "Titl"]


def test_probes_hold_a_written_tasks_answers_nearer_than_the_host_does(tiny_llama):
    samples = [written("first", header="Title of\n"), written("second", "agnews", header="What is\n")]

    def moved(weight):
        methods = methods_after(tiny_llama, samples, train=STEPS | {"steps": 15}, drift_weight=0, recall_weight=weight)
        texts, answers = zip(*((example.text, example.label) for example in samples[0].examples), strict=True)
        rows = methods[0].tokenizer.rows(samples[0].task, texts, answers)
        before, after = (logits(method, rows).log_softmax(-1) for method in methods)
        return divergence([before], after)

    assert moved(20) < moved(0) / 2


@pytest.mark.parametrize("sharpness", [1, 40])
def test_the_top_tokens_divergence_is_least_at_the_teacher_and_never_exceeds_the_whole(sharpness):
    teacher, other = (sharpness * torch.randn(2, 7, 500, generator=torch.Generator().manual_seed(0))).unbind()
    top, same = TopTokens.of(teacher.log_softmax(-1)), teacher.clone().requires_grad_()
    torch.testing.assert_close(top.log_probs.exp().sum(1), torch.ones(7))
    at_teacher = divergence([top], same.log_softmax(-1))
    assert abs(at_teacher) < 1e-6
    assert torch.autograd.grad(at_teacher, same)[0].abs().max() < 1e-6
    coarse, whole = (divergence([each], other.log_softmax(-1)) for each in (top, teacher.log_softmax(-1)))
    assert whole / 3 < coarse <= whole * (1 + 1e-6)


@pytest.mark.parametrize("host", ["seqlora", "inclora", "gainlora"])
def test_teachers_that_do_not_fit_are_read_again_with_the_same_result(tiny_llama, monkeypatch, host):
    samples = [toy_examples(), toy_examples("amazon")]
    whole = methods_after(tiny_llama, samples, f"{host}+recall")[-1]
    monkeypatch.setattr(teachers, "_WHOLE_ENTRIES", 2000)
    small = methods_after(tiny_llama, samples, f"{host}+recall")[-1]
    assert 0 < sum(teacher.numel() for teacher in small.recorded.kept.values()) <= 2000
    assert len(small.recorded.kept) < len(small.probes)
    for read, kept in zip(*(each.recorded.of(range(8)) for each in (small, whole)), strict=True):
        assert_same_logits(read, kept)
