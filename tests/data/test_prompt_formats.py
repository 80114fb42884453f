import json
import shutil
import subprocess
import sys

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from pipeline_lib.data.chat_template import has_chat_template
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import Task
from tests.chat_models import TEMPLATES, with_chat_template
from tests.tiny_models import WORDS

TASK = Task(name="t", header="Option: good, bad \n", labels=("good", "very bad"))
BARE = TASK.model_copy(update={"header": "", "suffix": ""})
LIKE_TRANSFORMERS = ["turns", "trimming", "adjoining", "swallowing", "no markers"]


def save_tokenizer(folder, model_type="llama", style="bytes", processor=None):
    """With bytes it is like GPT-2's, with no start or pad token. Otherwise it adds a start token and a first space."""
    tokenizer = Tokenizer(models.BPE())
    if style == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        lines = pre_tokenizers.Split("\n", "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(prepend_scheme="first"), lines])
        tokenizer.decoder, alphabet = decoders.Metaspace(), [*map(chr, range(33, 127)), "\n"]
        processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([WORDS, "\n\n"], trainer)
    if processor:
        tokenizer.post_processor = processor
    loaded = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    loaded.save_pretrained(folder)
    transformers.AutoConfig.for_model(model_type).save_pretrained(folder)
    return loaded


@pytest.fixture(scope="module", params=["bytes", "pieces"])
def chat(request, tmp_path_factory):
    made = {}

    def make(name):
        if name not in made:
            folder = tmp_path_factory.mktemp("chat")
            save_tokenizer(folder, style=request.param)
            stock = with_chat_template(folder, TEMPLATES[name])
            made[name] = PromptTokenizer(folder, 64), stock
        return made[name]

    return make


def exchange(stock, prompt, answer=None):
    messages = [{"role": "user", "content": prompt}, *([{"role": "assistant", "content": answer}] if answer else [])]
    return stock.apply_chat_template(messages, add_generation_prompt=not answer, return_dict=False)


@pytest.mark.parametrize("name", LIKE_TRANSFORMERS)
@settings(max_examples=25)
@given(st.sampled_from([TASK, BARE]), st.lists(st.sampled_from(["red", " ", "\n", "river", "."]), max_size=8))
def test_tokens_are_those_of_the_whole_chat(chat, name, task, pieces):
    prompt_tokenizer, stock = chat(name)
    text = "".join(pieces)
    [asked], [taught] = prompt_tokenizer.rows(task, [text]), prompt_tokenizer.rows(task, [text], ["very bad"])
    assert asked.source.tolist() == taught.source.tolist() == exchange(stock, task.prompt(text))
    whole = [*taught.source, *taught.target[:-1]]
    assert whole == exchange(stock, task.prompt(text), "very bad")[: len(whole)]
    assert prompt_tokenizer.decode([taught.target.tolist(), asked.text.tolist()]) == ["very bad", text.strip()]
    assert taught.target[-1] == prompt_tokenizer.end_token == stock.vocab["</s>" if name == "no markers" else "<end>"]
    assert prompt_tokenizer.plain_row(text).source.tolist() == exchange(stock, text)


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("may think", "<s><turn>user", "assistant\n<think></think>\n"),
        ("opens a thought", "<s><turn>user", "assistant\n<think>\n\n</think>\n\n"),
        ("dated", "<s>26 Jul 2024<turn>user", "assistant\n"),
    ],
)
def test_no_thought_is_left_open_and_the_date_is_fixed(chat, name, start, end):
    prompt_tokenizer, stock = chat(name)
    [row] = prompt_tokenizer.rows(BARE, ["red"], ["good"])
    assert stock.decode(row.source) == f"{start}\nred<end>\n<turn>{end}"
    assert stock.decode(row.target) == "good<end>"


@pytest.mark.parametrize("marker", ["<turn>", "<end>", "</s>", "<think>", "<|system|>"])
def test_a_marker_in_a_text_or_a_label_stays_text(chat, marker):
    prompt_tokenizer, stock = chat("opens a thought")
    [row] = prompt_tokenizer.rows(BARE, [f"red {marker} a"], [f"{marker}a"])
    assert stock.vocab[marker] not in [*row.text, *row.target[:-1]]
    assert prompt_tokenizer.decode([row.text.tolist(), row.target.tolist()]) == [f"red {marker} a", f"{marker}a"]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("task", [TASK, BARE], ids=["header", "bare"])
def test_shortening_cuts_only_the_text_and_rows_share_their_header(chat, name, task, monkeypatch):
    prompt_tokenizer, _ = chat(name)
    monkeypatch.setattr(prompt_tokenizer, "max_source_tokens", 100)
    short, long = prompt_tokenizer.rows(task, ["red", "red" + " river" * 200])
    assert long.shortened and len(long.source) == 100
    assert long.source[: long.text_start].tolist() == short.source[: short.text_start].tolist()
    assert long.source[long.text_end :].tolist() == short.source[short.text_end :].tolist()
    assert set(prompt_tokenizer.decode([long.text.tolist()])[0].split()) == {"red", "river"}


def test_a_template_is_found_in_either_file_and_can_be_turned_off(tmp_path):
    save_tokenizer("plain")
    shutil.copytree("plain", "chat")
    with_chat_template("chat", TEMPLATES["turns"])
    plain, off = PromptTokenizer(tmp_path / "plain", 64), PromptTokenizer(tmp_path / "chat", 64, chat_template=False)
    assert not (plain.uses_chat_template or off.uses_chat_template or has_chat_template(tmp_path / "plain"))
    assert off.rows(TASK, ["red"])[0].source.tolist() == plain.tokens(TASK.prompt("red"))
    assert off.end_token == plain.end_token

    config = tmp_path / "plain/tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": TEMPLATES["no markers"]}))
    assert all(PromptTokenizer(tmp_path / name, 64).uses_chat_template for name in ("plain", "chat"))


def test_looking_for_a_template_imports_nothing_heavy():
    code = "import sys, pipeline_lib.data.chat_template; print({'torch', 'transformers', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("template", ["{{ raise_exception('needs tools') }}", "{{ messages[0].content | upper }}"])
def test_an_unusable_template_names_the_way_out(tmp_path, template):
    save_tokenizer(tmp_path)
    with_chat_template(tmp_path, template)
    with pytest.raises(UserError, match="chat_template: false"):
        PromptTokenizer(tmp_path, 64)


@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize(
    ("suffix", "joint"), [("", " "), ("\nTeam:", "\nTeam: "), ("\nTeam: ", "\nTeam: "), ("\n", "\n")]
)
def test_an_answer_continues_any_suffix_as_one_text(tmp_path, style, suffix, joint):
    stock = save_tokenizer(tmp_path, style=style)
    prompt_tokenizer, task = PromptTokenizer(tmp_path, 64), BARE.model_copy(update={"suffix": suffix})
    [row] = prompt_tokenizer.rows(task, ["red apple"], ["very bad"])
    assert [*row.source, *row.target] == [*stock.encode(f"red apple{joint}very bad"), stock.eos_token_id]
    assert prompt_tokenizer.decode([row.text.tolist()]) == ["red apple"]
    prompt_tokenizer.check(task)


def test_a_blank_line_before_the_answer_loses_no_token(tmp_path):
    stock = save_tokenizer(tmp_path)
    [row] = PromptTokenizer(tmp_path, 64).rows(BARE.model_copy(update={"suffix": "\n\n"}), ["red"], ["very bad"])
    assert stock.decode([*row.source, *row.target]) == "red\n\nvery bad</s>"


def test_an_empty_prompt_still_has_a_token_to_read(tmp_path):
    stock = save_tokenizer(tmp_path)
    [row] = PromptTokenizer(tmp_path, 64).rows(BARE, [""])
    assert (row.source.tolist(), row.text.tolist()) == ([stock.eos_token_id], [])


def test_an_encoder_decoders_answer_begins_with_the_start_token_that_its_texts_have(tmp_path):
    stock = save_tokenizer(tmp_path, "t5", processor=processors.RobertaProcessing(("</s>", 1), ("<s>", 0)))
    prompt_tokenizer = PromptTokenizer(tmp_path, 16)
    short, long = prompt_tokenizer.rows(BARE, ["red apple", "red" + " apple" * 50], ["very bad"] * 2)
    assert short.target.tolist() == stock(text_target="very bad").input_ids
    assert short.source.tolist() == stock.encode("red apple") == [0, *short.text, 1]
    assert long.source.tolist() == [*stock.encode("red" + " apple" * 50)[:15], 1]
    prompt_tokenizer.check(BARE)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_verbatim_answer_comes_back_without_the_templates_spaces(chat, name):
    prompt_tokenizer, _ = chat(name)
    task = Task(name="t", header="", labels=(), is_verbatim=True)
    answers = ["red", "red river ", "red\nriver.\n"]
    assert prompt_tokenizer.decode([prompt_tokenizer.target(it, task).tolist() for it in answers], task) == answers
