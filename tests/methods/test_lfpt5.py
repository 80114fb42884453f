import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers

from pipeline_lib.data.codec import Codec
from pipeline_lib.data.examples import Example
from pipeline_lib.engine.loop import fit
from pipeline_lib.methods.base import Item, Method
from pipeline_lib.methods.lfpt5 import Lfpt5
from pipeline_lib.spec.task import TextField
from tests.lessons import LABELS
from tests.methods.courses import assert_same, assert_same_logits, logits

METHOD = "lfpt5"
WRITTEN = [
    "a bird Label: red",
    "a stone Label: red",
    "a third Label: red",
    "a river Label: very blue",
    "another task's Label: good",
    "no separator green",
    "two Label: red Label: green",
    "more follows Label: green apple",
    "Label: green",
]


@pytest.fixture
def scripted(plan, tiny_model, monkeypatch):
    """Two tasks, with `WRITTEN` in place of the babble of a random model."""
    monkeypatch.setattr("pipeline_lib.methods.lfpt5.write_texts", lambda _, tasks, **__: WRITTEN[: len(tasks)])
    entry = {"name": "lfpt5", "pseudo_attempts": len(WRITTEN), "learning_rate": 0.1}
    return plan(tiny_model, entry, tasks=2, train={"batch_size": 11}).train()


def test_one_prompt_of_300_rows_is_carried_from_task_to_task(course):
    assert Lfpt5.Settings().prompt_tokens == 300
    assert [record.trainable_parameters for record in course.records] == [12 * 32] * 3
    assert_same(course.begun(2).state["prompt"], course.states[1]["prompt"])


def test_the_first_prompt_names_the_task_and_its_labels(course):
    method = course.begun(0)
    prompt, table = method.state["prompt"], method.model.embedding.float()
    for row, phrase in enumerate(["sentence classification", "dbpedia", *LABELS["dbpedia"]]):
        torch.testing.assert_close(prompt[row], table[method.codec.tokens(phrase)].mean(0))
    tokens = (prompt[5:, None] == table).all(2).nonzero()[:, 1].tolist()
    assert len(set(tokens)) == 7
    assert set(tokens) <= {token for row in method.encode(course.lesson(0).items) for token in row.text}


def test_only_well_formed_samples_are_kept_and_at_most_two_a_class(scripted):
    pool = scripted.last.training_items(scripted.lesson(1))
    kept = [(item.example.text, item.example.label) for item in pool if item.task.name == "dbpedia"]
    assert kept == [("a bird", "red"), ("a stone", "red"), ("a river", "very blue")]
    assert len(pool) == 8 + 3
    assert [record.counts for record in scripted.records] == [{}, {"pseudo_samples": 3}]


def test_distillation_starts_at_zero_and_its_teacher_is_the_previous_prompt(scripted):
    first, second = (history.loss_distillation for history in scripted.histories)
    assert (first == 0).all()
    assert abs(second[0]) < (1e-5 if scripted.in_fp32 else 0.02)
    assert second[1] > 1e-4
    teacher = scripted.last.teacher
    previous = logits(scripted.methods[0], scripted.last.encode(list(teacher)))
    assert_same_logits(torch.cat(list(teacher.values())).to(previous.dtype), previous.log_softmax(-1))


def test_the_loss_is_weighted_as_published(scripted):
    step = scripted.histories[1].iloc[1]
    expected = 0.99 * (step.loss_ce + 0.25 * step.loss_generation) + 0.01 * step.loss_distillation
    assert step.loss == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("term", ["generation", "distillation"])
def test_each_extra_term_sends_a_gradient_to_the_prompt(scripted, term):
    method, lesson = scripted.last, scripted.lesson(1)
    method.terms = lambda batch, step: {term: Lfpt5.terms(method, batch, step)[term]}
    [entry] = fit(method, method.training_items(lesson), 1, lesson.train, lesson.devices)
    assert entry["grad_norm"] > 1e-6


def test_without_its_additions_it_is_sequential_prompt_tuning(plan, tiny_model, monkeypatch):
    entry = {"name": "lfpt5", "generation_weight": 0, "distillation_weight": 0, "pseudo_attempts": 0}
    bare = plan(tiny_model, entry, tasks=2).train()
    monkeypatch.setattr(Lfpt5, "terms", Method.terms)
    monkeypatch.setattr(Lfpt5, "training_items", Method.training_items)
    plain = plan(tiny_model, "lfpt5", tasks=2).train()
    assert_same_logits(logits(bare.last, bare.rows(0)), logits(plain.last, bare.rows(0)))


def test_a_long_text_is_cut_so_that_its_markers_and_label_can_be_sampled(course):
    fields = (TextField(name="a", before="Text: ", after=" "), TextField(name="b", before="question: "))
    task = course.samples[0].task.model_copy(update={"fields": fields})
    item = Item(task, Example(0, task.text(["Label: " + "stone " * 99, "what"]), "very blue"))
    [row] = course.last.terms([item], 0)["generation"].rows
    [written] = course.last.codec.decode([row.target.tolist()])
    assert len(row.target) == 24
    assert written.startswith("Text:") and written.endswith("stone question: what Label: very blue")
    assert written.count("Label:") == 1


def test_a_model_that_can_write_examples_yields_usable_ones(plan, tiny_t5, tmp_path):
    codec, model = Codec(tiny_t5, 64), transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)
    texts = [f"{word} Label: {label}" for word in ("bird", "music") for label in ("red", "green", "good")]
    targets = torch.tensor([codec.target(text).tolist() for text in texts])
    optimiser, generator = torch.optim.Adam(model.parameters(), 0.01), random.Random(0)
    for _ in range(60):
        noise = torch.tensor([generator.choices(range(len(model.shared.weight)), k=8) for _ in texts])
        model(input_ids=noise, labels=targets).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_t5).save_pretrained(tmp_path)

    course = plan(tmp_path, {"name": "lfpt5", "pseudo_attempts": 64}, tasks=2).train()
    pseudo = [replace(item.example, row=0) for item in course.last.teacher]
    assert Counter(example.label for example in pseudo) == {"red": 2, "green": 2}
    assert course.records[1].counts == {"pseudo_samples": 4}
