import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.data.codec import Codec
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.settings import PAPER_ORDERS
from pipeline_lib.spec.sources import resolve_source
from pipeline_lib.spec.task import Task, TextField
from tests.support import SHARED, SMOLLM, T5_SMALL, needs_shared

READING = Task(
    name="reading",
    header="Is the answer true?\nOption: True, False \n",
    labels=("True", "False"),
    fields=(
        TextField(name="paragraph", before="paragraph: ", after="\n"),
        TextField(name="question", before="question: "),
    ),
)


@pytest.fixture(scope="module", params=[T5_SMALL, SMOLLM])
def codec(request):
    return Codec(obtain_model(resolve_model(request.param)), max_source_tokens=128)


def spelled(codec, ids):
    return " ".join(codec.decode([ids.tolist()])[0].split())


@needs_shared
def test_every_benchmark_label_joins_its_prompt_whole(codec):
    for name in PAPER_ORDERS["4"]:
        rows = read_split(Split(source=resolve_source(name, {}, str(SHARED / "data")), part="train"))
        task, text = rows.task, min((example.text for example in rows.examples), key=len)[:100]
        codec.check(task)
        [asked] = codec.rows(task, [text])
        for label in task.labels:
            [taught] = codec.rows(task, [text], [label])
            assert taught.source.tolist() == asked.source.tolist()
            assert spelled(codec, taught.target) == label
            assert taught.target.tolist().index(codec.end_token) == len(taught.target) - 1
            if codec.end_token not in taught.source:  # a decoder reads both as one text
                assert [*taught.source, *taught.target[:-1]] == codec.tokens(f"{task.prompt(text)} {label}")


def test_the_longest_field_is_cut_and_the_question_and_cue_survive(codec):
    text = READING.text(["The first words. " + "More and more. " * 400, "Who spoke first?"])
    [row] = codec.rows(READING, [text], ["False"])
    prompt = spelled(codec, row.source)
    assert row.shortened and len(row.source) == 128
    assert prompt.startswith("Is the answer true? Option: True, False paragraph: The first words.")
    assert prompt.endswith("question: Who spoke first? Answer:")
    assert spelled(codec, row.text).endswith("first?")
    assert spelled(codec, row.target) == "False"


@given(st.integers(1, 300), st.integers(1, 300))
def test_fields_are_cut_down_to_a_common_length(codec, cats, dogs):
    [row] = codec.rows(READING, [READING.text([" ".join(["cat"] * cats), " ".join(["dog"] * dogs)])])
    words = spelled(codec, row.source).split()
    kept_cats, kept_dogs = words.count("cat"), words.count("dog")
    assert row.shortened == (kept_cats + kept_dogs < cats + dogs)
    assert len(row.source) == 128 if row.shortened else len(row.source) <= 128
    assert kept_cats == cats or kept_cats >= kept_dogs - 1
    assert kept_dogs == dogs or kept_dogs >= kept_cats - 1


@given(st.text(max_size=600))
def test_any_text_fits_and_keeps_its_cue(codec, text):
    [row] = codec.rows(READING, [READING.text([text, text])])
    assert len(row.source) <= 128
    assert spelled(codec, row.source).endswith("Answer:")


def test_a_decoders_end_token_in_a_text_stays_text(codec):
    [row] = codec.rows(READING, ["paragraph: a <|endoftext|> c\nquestion: d"])
    assert codec.end_token not in row.source[:-1]


def test_tasks_that_the_model_could_never_score_on_are_refused(tiny_t5):
    codec = Codec(tiny_t5, max_source_tokens=64)
    with pytest.raises(UserError, match="cannot write the label '猫'"):
        codec.check(Task(name="t", header="", labels=("good", "猫")))
    with pytest.raises(UserError, match="max_answer_tokens"):
        codec.check(Task(name="t", header="", labels=("good", "bad " * 9)), max_answer_tokens=5)
    with pytest.raises(UserError, match="max_source_tokens"):
        codec.check(Task(name="t", header="good " * 64, labels=("good", "bad")))
