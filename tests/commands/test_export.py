import json
import os
import re
import shutil
import stat
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from safetensors.torch import load_file

from pipeline_lib.api import load_stage
from pipeline_lib.commands.adapters import open_adapter
from pipeline_lib.commands.model_saving import save_model, save_tokenizer
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.registry import registry
from tests.chat_models import TEMPLATES, with_chat_template
from tests.commands.experiments import (
    CONFIG,
    TASKS,
    UNTIL_LABELS,
    cgcl,
    finish,
    stored_answers,
    texts_of,
    write_experiment,
)
from tests.commands.small_methods import HOSTS, small
from tests.support import T5_SMALL
from tests.tiny_models import save_t5

ONE_ADAPTER = [name for name in HOSTS if getattr(registry()[name], "is_one_adapter", False)]


def follow_the_card(folder):
    """Run the model card's own code, which uses stock transformers and peft alone."""
    [code] = re.findall(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)
    names = {}
    with chdir(folder):
        exec(code, names)
    return names


@pytest.mark.parametrize("form", [[], ["--merged"]], ids=["adapter", "merged"])
def test_stock_libraries_give_the_same_answers(tiny_model, form):
    method = {"name": "olora+cgcl", "noise_rate": 0, "alpha": 0, "rank": 3, "lora_alpha": 10}
    run = finish(write_experiment(tiny_model, method, train=UNTIL_LABELS))
    cgcl("export", CONFIG, "--out", "export", *form)

    answer = follow_the_card("export")["answer"]
    for task in TASKS:
        assert [answer(task, text) for text in texts_of(task)] == stored_answers(run, task)
    assert any(stored_answers(run, "reviews"))
    assert stored_answers(run, "colours") != stored_answers(run, "colours", stage=0), "the adapter must matter"
    [weights] = Path("export").glob("*.safetensors")
    assert {tensor.dtype for tensor in load_file(weights).values()} == {torch.float32}
    card = ModelCard.load("export/README.md")
    assert card.data.library_name == ("transformers" if form else "peft")
    assert re.search(r"\| reviews \| accuracy \| \d+\.\d\d \| 6 \|", card.text)


@pytest.mark.parametrize("entry", [*map(small, ONE_ADAPTER), {"name": "inclora+scale"}], ids=lambda it: it["name"])
def test_every_single_adapter_keeps_its_logits(tiny_t5, entry):
    finish(write_experiment(tiny_t5, entry))
    cgcl("export", CONFIG, "--out", "export")
    method = load_stage(CONFIG).method
    [row] = rows = method.tokenizer.rows(method.tasks[0], ["Text: red river"], ["very blue"])
    with torch.no_grad():
        ours = method.model.forward(rows, method.adapt(method.state, rows, 1)).logits
        inputs = {"input_ids": torch.tensor(row.source)[None], "labels": torch.tensor(row.target)[None]}
        torch.testing.assert_close(follow_the_card("export")["model"](**inputs).logits[0], ours, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (small("zeroshot"), "trains no weights"),
        (small("prototypes"), "trains no weights"),
        (small("pertask"), "must be told which"),
        (small("gainlora"), "for each input"),
        (small("epi"), "prompts or prefixes"),
        ({"name": "olora+cgcl", "noise_rate": 0, "prediction_draws": 2}, "several draws"),
    ],
)
def test_a_method_that_is_no_one_adapter_says_why(tiny_t5, method, reason):
    finish(write_experiment(tiny_t5, method, orders={"one": ["colours"]}))
    with pytest.raises(UserError, match=reason):
        cgcl("export", CONFIG, "--out", "export")
    assert not Path("export").exists()


def test_selectors_are_needed_only_where_runs_differ(tiny_t5):
    finish(write_experiment(tiny_t5, ["olora", "seqlora"], seeds=[0, 1]), stages=1)
    for options, message in [
        ([], "4 runs match. Choose one with\n  --method: olora, seqlora\n  --seed: 0, 1$"),
        (["--seed", 1], "2 runs match. Choose one with\n  --method: olora, seqlora$"),
        (["--method", "olra"], "Did you mean 'olora'"),
        (["--method", "olora", "--seed", 1, "--stage", 3], "Valid choices: colours, reviews, 1, 2"),
        (["--method", "olora", "--seed", 1], "stage 2 .* is not trained .* Finished stages: 1"),
    ]:
        with pytest.raises(UserError, match=message):
            cgcl("export", CONFIG, "--out", "export", *options)
    cgcl("export", CONFIG, "--out", "export", "--method", "seqlora", "--seed", 1, "--stage", "colours")
    card = Path("export/README.md").read_text()
    assert "# SeqLoRA" in card
    assert "| Seed | 1 |" in card


def test_export_keeps_what_is_in_its_way(tiny_t5):
    finish(write_experiment(tiny_t5))
    before = sorted(Path().rglob("*"))
    for out in (".", "colours-train.csv", "colours-train.csv/below"):
        with pytest.raises(UserError, match="folder"):
            cgcl("export", CONFIG, "--out", out)
    assert sorted(Path().rglob("*")) == before


def test_export_into_the_empty_working_folder_is_seen_there(tiny_t5):
    stage = finish(write_experiment(tiny_t5)).stages[-1].checkpoint.absolute()
    Path("export").mkdir()
    with chdir("export"):
        cgcl("export", stage, "--out", ".")
        assert Path("adapter_config.json").exists()


def test_the_card_builds_the_prompts_of_training_with_braces_and_empty_fields(tiny_t5):
    Path("two.csv").write_text("subject,body,label\n" + "".join(f"s,b{row},{'xy'[row % 2]}\n" for row in range(8)))
    task = {"train": "two.csv", "text": ["subject", "body"], "instruction": "Which {colour} is {0}?"}
    finish(write_experiment(tiny_t5, tasks={"a|b": task}, orders={"one": ["a|b"]}))
    cgcl("export", CONFIG, "--out", "export")
    prompt, learnt = follow_the_card("export")["prompt"], load_stage(CONFIG).tasks["a|b"]
    for values in (["{x}", "y"], ["", "y"]):
        assert prompt("a|b", *values) == learnt.prompt(learnt.text(values))
    assert r"| a\|b |" in Path("export/README.md").read_text()


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_a_saved_t5_means_the_same_to_transformers_4(scaled, tied):
    load = transformers.AutoModelForSeq2SeqLM.from_pretrained
    model = load(save_t5(Path("base"), tie_word_embeddings=scaled))
    if not tied:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    inputs = {"input_ids": torch.tensor([[7, 8, 9]]), "labels": torch.tensor([[5, 6]])}
    expected = model(**inputs).logits
    save_model(model, Path("saved"))

    torch.testing.assert_close(load("saved")(**inputs).logits, expected)
    config = json.loads(Path("saved/config.json").read_text())
    assert config["tie_word_embeddings"] == (scaled and tied)
    assert ("lm_head.weight" in load_file("saved/model.safetensors")) != (scaled and tied)
    del config["scale_decoder_outputs"]  # which version 4 does not know
    Path("saved/config.json").write_text(json.dumps(config))
    torch.testing.assert_close(load("saved")(**inputs).logits, expected)


def test_a_saved_tokeniser_has_nothing_that_transformers_4_refuses():
    base = obtain_model(resolve_model(T5_SMALL))
    save_tokenizer(base, Path("saved"))
    config = json.loads(Path("saved/tokenizer_config.json").read_text())
    assert "extra_special_tokens" not in config
    assert config["tokenizer_class"] == "PreTrainedTokenizerFast"
    saved, original = map(transformers.AutoTokenizer.from_pretrained, ("saved", base))
    assert saved("A  ﬁne <extra_id_0>\nday") == original("A  ﬁne <extra_id_0>\nday")


def test_exported_files_follow_the_umask(tiny_t5):
    finish(write_experiment(tiny_t5, orders={"one": ["colours"]}))
    before = os.umask(0o027)
    try:
        cgcl("export", CONFIG, "--out", "export", "--merged")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path("export").iterdir()} == {0o640}


@pytest.mark.parametrize(("template", "form"), [("dated", []), ("opens a thought", ["--merged"])])
def test_an_export_answers_through_its_chat_template(tiny_llama, template, form):
    folder = shutil.copytree(tiny_llama, Path("chat").absolute())
    tokenizer = with_chat_template(folder, TEMPLATES[template])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(folder)
    run = finish(write_experiment(folder, train=UNTIL_LABELS, orders={"one": ["reviews"]}))
    cgcl("export", CONFIG, "--out", "export", *form)

    card, predictor = follow_the_card("export"), load_stage(CONFIG)
    assert [card["answer"]("reviews", text) for text in texts_of("reviews")] == stored_answers(run, "reviews")
    assert set(stored_answers(run, "reviews")) & set(predictor.tasks["reviews"].labels)
    assert card["tokenizer"].chat_template == TEMPLATES[template]
    assert card["ends"][0] == tokenizer.vocab["<end>"]
    if form:
        assert card["model"].generation_config.eos_token_id == card["ends"]


def test_an_export_answers_through_the_tasks_own_prompt(tiny_llama):
    task = {"train": "reviews-train.csv", "test": "reviews-test.csv", "text": "body", "prompt": "{body}\nMood: "}
    run = finish(write_experiment(tiny_llama, train=UNTIL_LABELS, tasks={"reviews": task}, orders={"one": ["reviews"]}))
    cgcl("export", CONFIG, "--out", "export")
    card = follow_the_card("export")
    assert card["prompt"]("reviews", "red") == "red\nMood:"
    assert [card["answer"]("reviews", text) for text in texts_of("reviews")] == stored_answers(run, "reviews")
    assert any(stored_answers(run, "reviews"))


@pytest.mark.parametrize("options", [(), ("--merged",)])
def test_evaluate_prompts_an_export_as_it_was_trained(tiny_llama, options):
    finish(write_experiment(tiny_llama, chat_template=False, train={"steps": 2, "max_source_tokens": 300}))
    cgcl("export", CONFIG, "--out", "out", *options)
    setup = open_adapter(Path("out"), None, "cpu", {"max_answer_tokens": 3}).setup
    assert (setup.chat_template, setup.train.max_source_tokens, setup.max_answer_tokens) == (False, 300, 8)
