import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers

from pipeline_lib.data.examples import Example
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.engine.loop import fit
from pipeline_lib.methods.base import Item, Method
from pipeline_lib.methods.lfpt5 import Lfpt5
from pipeline_lib.methods.parts.lfpt5_format import decode_examples, ending_texts, example_row, parse_example
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.task import TextField
from tests.lessons import LABELS, toy_task
from tests.methods.courses import Course, assert_same, assert_same_logits, logits
from tests.support import SMOLLM, T5_SMALL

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
    entry = {"name": "lfpt5", "pseudo_attempts": len(WRITTEN), "pseudo_choice": "first", "learning_rate": 0.1}
    published = {"generation_weight": 0.25, "distillation_weight": 0.01, "pseudo_per_class": 2, "later_rate_factor": 1}
    return plan(tiny_model, entry | published, tasks=2, train={"batch_size": 11}).train()


def note(generator, label):
    """Several sentences, with colons, and longer than what the prompt is taught to write."""
    thing = generator.choice(["door", "boat", "coat", "wall", "car", "kite"])
    return f"Title: The {thing}. It is {label}. Note: we saw it at 9:30. Nobody knows who left it there."


def test_a_real_model_learns_to_write_usable_examples_of_texts_with_sentences_and_colons(tmp_path):
    entry = {"name": "lfpt5", "prompt_tokens": 40, "pseudo_attempts": 32, "pseudo_per_class": 32, "pseudo_tokens": 16}
    train = {"steps": 45, "batch_size": 2, "weight_decay": 0}
    course = Course(tmp_path, obtain_model(resolve_model(T5_SMALL)), entry, tasks=2, train=train)
    first, generator = course.samples[0], random.Random(0)
    course.samples[0] = replace(first, examples=[replace(it, text=note(generator, it.label)) for it in first.examples])
    method = course.loaded(0, None)
    course.lesson(0).teach(method)
    method.tasks.append(course.samples[1].task)
    with torch.no_grad():
        method.begin_task(course.lesson(1))
    assert len({item.example.label for item in method.pseudo}) >= 2
    assert any(":" in item.example.text for item in method.pseudo)
    usable = len(method.pseudo)
    # So short a training is chaotic: seeds and processors give 17 to 30. A broken format gives next to none.
    assert usable >= 12, f"only {usable} of 32 attempts were usable"


@pytest.mark.parametrize("name", [T5_SMALL, SMOLLM])
def test_what_is_taught_reads_back_as_the_example(name):
    tokenizer, task = PromptTokenizer(obtain_model(resolve_model(name)), 512), toy_task()
    row = example_row(tokenizer, task, Example(0, "Note: it rained. Label: none.", "very blue"), 32)
    [written] = decode_examples(tokenizer, [row.target.tolist()])
    example = parse_example(task, written, 0)
    assert (example.text.split(), example.label) == (["Note:", "it", "rained.", "none."], "very blue")
    assert (tokenizer.backend.token_to_id("<extra_id_1>") in row.target.tolist()) == (name == T5_SMALL)


def test_a_decoders_text_is_given_its_separator_unless_it_has_one(tiny_llama):
    tokenizer = PromptTokenizer(tiny_llama, 64)
    [word] = tokenizer.tokens("bird")
    written = torch.tensor([[word] * 16, (tokenizer.tokens("stone Label:") + [word] * 16)[:16]])
    choose = ending_texts(tokenizer, 16, lambda rows, written, logits: torch.full((2,), word))
    for _ in range(12):
        written = torch.cat([written, choose(None, written, None)[:, None]], 1)
    endless, ended = tokenizer.decode(written.tolist())
    assert endless.startswith("bird " * 16 + "Label: bird")
    assert ended.count("Label:") == 1


def test_a_decoder_reads_the_prompt_first_unless_told_otherwise(trained, tiny_llama, tiny_t5):
    methods = [
        trained(tiny_llama, METHOD),
        trained(tiny_llama, METHOD, 1, decoder_prompt="after"),
        trained(tiny_t5, METHOD),
    ]
    adaptations = [course.last.adapt(course.last.state, [], 0) for course in methods]
    assert [adaptation.prompt_after is None for adaptation in adaptations] == [True, False, False]


def test_the_samples_whose_label_the_previous_prompt_finds_likeliest_are_kept(course, monkeypatch):
    texts = ["bird", "stone river", "music", "the market", "apple", "good question"]
    monkeypatch.setattr("pipeline_lib.methods.lfpt5.write_texts", lambda *_, **__: [f"{t} Label: red" for t in texts])
    previous, method = course.methods[0], course.loaded(1, course.run.stages[0].checkpoint)
    method.settings = method.settings.model_copy(update={"pseudo_attempts": len(texts), "pseudo_per_class": 2})
    with torch.no_grad():
        method.begin_task(course.lesson(1))

    def loss(text):
        [row] = previous.tokenizer.rows(previous.tasks[0], [text], ["red"])
        return torch.nn.functional.cross_entropy(logits(previous, [row]).float().cpu(), torch.tensor(row.target))

    assert [item.example.text for item in method.pseudo] == sorted(texts, key=loss)[:2] != texts[:2]


def test_later_tasks_take_smaller_steps(plan, tiny_t5):
    entry = {"name": "lfpt5", "learning_rate": 0.1, "later_rate_factor": 0.25}
    course = plan(tiny_t5, entry, tasks=2, train={"steps": 1, "weight_decay": 0}).train()
    steps = [course.states[index]["prompt"] - course.begun(index).state["prompt"] for index in range(2)]
    assert [step.square().mean().sqrt().item() for step in steps] == pytest.approx([0.1, 0.025], rel=0.1)


def test_distillation_adds_no_noise_under_dropout(plan, tiny_t5, monkeypatch):
    monkeypatch.setattr("pipeline_lib.methods.lfpt5.write_texts", lambda _, tasks, **__: WRITTEN[: len(tasks)])
    course = plan(tiny_t5, "lfpt5", tasks=2, train={"steps": 1, "batch_size": 12, "dropout": True}).train()
    assert len(course.last.pseudo) == 4
    assert abs(course.histories[1].loss_distillation[0]) < (1e-4 if course.in_fp32 else 0.02)


def test_one_prompt_is_carried_from_task_to_task(course):
    assert [record.trainable_parameters for record in course.records] == [12 * 32] * 3
    assert_same(course.begun(2).state["prompt"], course.states[1]["prompt"])


def test_the_first_prompt_names_the_task_and_its_labels(course):
    method = course.begun(0)
    prompt, table = method.state["prompt"], method.model.embedding.float()
    for row, phrase in enumerate(["sentence classification", "dbpedia", *LABELS["dbpedia"]]):
        torch.testing.assert_close(prompt[row], table[method.tokenizer.tokens(phrase)].mean(0))
    tokens = (prompt[5:, None] == table).all(2).nonzero()[:, 1].tolist()
    assert len(set(tokens)) == 7
    assert set(tokens) <= {token for row in method.encode(course.lesson(0).items) for token in row.text}


def test_only_well_formed_samples_are_kept_and_at_most_two_a_class(scripted):
    pool = scripted.last.training_items(scripted.lesson(1))
    kept = [(item.example.text, item.example.label) for item in pool if item.task.name == "dbpedia"]
    assert kept == [("a bird", "red"), ("a stone", "red"), ("a river", "very blue")]
    assert len(pool) == 8 + 3
    counts = {"pseudo_attempts": 9, "pseudo_usable": 4, "pseudo_samples": 3, "earlier_classes": 3, "classes_covered": 2}
    assert [record.counts for record in scripted.records] == [{}, counts]


def test_distillation_starts_at_zero_and_its_teacher_is_the_previous_prompt(scripted):
    first, second = (history.loss_distillation for history in scripted.histories)
    assert (first == 0).all()
    assert abs(second[0]) < (1e-5 if scripted.in_fp32 else 0.02)
    assert second[1] > 1e-4
    recorded = scripted.last.recorded
    previous = logits(scripted.methods[0], scripted.last.encode(list(scripted.last.pseudo)))
    taught = torch.cat(recorded.of(range(len(recorded.rows))))
    assert_same_logits(taught.to(previous.dtype), previous.log_softmax(-1))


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
    [written] = course.last.tokenizer.decode([row.target.tolist()])
    assert len(row.target) == 24
    assert written.startswith("Text:") and written.endswith("stone question: what Label: very blue")
    assert written.count("Label:") == 1


def test_a_model_that_can_write_examples_yields_usable_ones(plan, tiny_t5, tmp_path):
    tokenizer, model = PromptTokenizer(tiny_t5, 64), transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)
    texts = [f"{word} Label: {label}" for word in ("bird", "music") for label in ("red", "green", "good")]
    targets = torch.tensor([tokenizer.target(text).tolist() for text in texts])
    optimiser, generator = torch.optim.Adam(model.parameters(), 0.01), random.Random(0)
    for _ in range(60):
        noise = torch.tensor([generator.choices(range(len(model.shared.weight)), k=8) for _ in texts])
        model(input_ids=noise, labels=targets).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_t5).save_pretrained(tmp_path)

    course = plan(tmp_path, {"name": "lfpt5", "pseudo_attempts": 64, "pseudo_per_class": 2}, tasks=2).train()
    pseudo = [replace(item.example, row=0) for item in course.last.pseudo]
    assert Counter(example.label for example in pseudo) == {"red": 2, "green": 2}
    assert course.records[1].counts["pseudo_samples"] == 4
