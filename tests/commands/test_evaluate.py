import json
import re
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.engine.peft_format import load_adapted
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.loading import load_pretrained
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.sources import resolve_source
from tests.commands.experiments import CONFIG, as_saved, cgcl, finish, read_csv, stored_answers, write_experiment
from tests.lessons import toy_rows
from tests.support import SHARED, T5_SMALL, needs_shared

CPU = torch.device("cpu")
ADAPTER, WEIGHTS = Path("adapter"), Path("adapter/adapter_model.safetensors")


def save_adapter(model, **options):
    """A random adapter made by stock PEFT. Returns the stock model with it."""
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, **options)
    adapted = peft.get_peft_model(load_pretrained(model, CPU, torch.float32), config).eval()
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.add_(0.05 * torch.randn_like(weight))
    adapted.save_pretrained(ADAPTER)
    return adapted


def evaluate(*options, adapter=ADAPTER, out="out.csv"):
    return cgcl("evaluate", "--adapter", adapter, "--config", CONFIG, "--tasks", "colours", "--out", out, *options)


@needs_shared
def test_the_golden_adapter_gives_the_golden_predictions():
    tasks, golden = ["dbpedia", "amazon", "yahoo", "agnews"], SHARED / "golden"
    options = ["--data-source", SHARED / "data", "--tasks", ",".join(tasks), "--first", 128, "--out", "out.csv"]
    printed = cgcl("evaluate", "--model", T5_SMALL, "--adapter", golden / "adapter", *options)

    found, expected = (
        read_csv(path).set_index(["task", "test_row"]) for path in ("out.csv", golden / "predictions.csv")
    )
    assert sorted(found.index) == sorted(expected.index)
    tokenizer = PromptTokenizer(obtain_model(resolve_model(T5_SMALL)), 512).backend
    fitting = []
    for task in tasks:
        split = read_split(Split(source=resolve_source(task, {}, str(SHARED / "data")), part="test"))
        rows = split.examples[:128]
        fitting += [(task, str(row.row)) for row in rows if len(tokenizer.encode(split.task.prompt(row.text))) <= 512]
    assert len(fitting) > 490
    assert found.loc[fitting].to_dict() == expected.loc[fitting].to_dict()
    assert "dbpedia: 36.72%" in printed
    assert "agnews: 66.41%" in printed


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": "all-linear", "use_rslora": True},
        {"rank_pattern": {r".*\.1\..*": 2}, "alpha_pattern": {r".*\.0\..*": 3}},
        {"use_dora": True},
        {"target_modules": ["lm_head"]},
        {"modules_to_save": ["lm_head"]},
    ],
    ids=str,
)
def test_any_lora_adapter_gives_stock_logits(tiny_model, options):
    stock = save_adapter(tiny_model, **options)
    rows = toy_rows(PromptTokenizer(tiny_model, 512), 1)
    source, target = (torch.tensor(ids)[None] for ids in (rows[0].source, rows[0].target))
    with torch.no_grad():
        found = load_adapted(tiny_model, ADAPTER, CPU).forward(rows, Adaptation()).logits

        def stock_logits():
            if stock.config.is_encoder_decoder:
                return stock(input_ids=source, labels=target).logits[0]
            return stock(input_ids=torch.cat([source, target[:, :-1]], 1)).logits[0, -target.shape[1] :]

        torch.testing.assert_close(found, stock_logits(), atol=1e-4, rtol=1e-4)
        with stock.disable_adapter():
            assert (found - stock_logits()).abs().max() > 0.01


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_that_merging_would_change_is_refused(tiny_t5):
    save_adapter(tiny_t5, target_modules=["encoder.embed_tokens"])
    with pytest.raises(UserError, match="changes its outputs"):
        load_adapted(tiny_t5, ADAPTER, CPU)


DAMAGES = {
    "holds no tensors": lambda tensors: {},
    "is empty": lambda tensors: {name: torch.empty(0) for name in tensors},
    "match nothing": lambda tensors: {name.replace("lora_", "loranew_"): it for name, it in tensors.items()},
    "1 of its tensors match nothing": lambda tensors: tensors | {"stray.lora_A.weight": torch.ones(2)},
    "lacks 1 tensors": lambda tensors: dict(list(tensors.items())[1:]),
    "has shape": lambda tensors: {name: it[:-1].clone() for name, it in tensors.items()},
    "NaN": lambda tensors: {name: it * torch.nan for name, it in tensors.items()},
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_damaged_adapter_is_named_and_nothing_is_scored(tiny_t5, cause):
    write_experiment(tiny_t5)
    save_adapter(tiny_t5)
    save_file(DAMAGES[cause](load_file(WEIGHTS)), WEIGHTS)
    with pytest.raises(UserError, match=f"{re.escape(str(WEIGHTS))}.*{cause}"):
        evaluate()
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (WEIGHTS, None),
        (WEIGHTS, ""),
        (WEIGHTS, "version https://git-lfs.github.com/spec/v1"),
        (ADAPTER / "adapter_config.json", "{"),
        (ADAPTER / "adapter_config.json", "[]"),
        (ADAPTER / "adapter_config.json", "{}"),
        (ADAPTER / "adapter_config.json", json.dumps({"peft_type": "PROMPT_TUNING"})),
        (ADAPTER / "adapter_config.json", json.dumps({"peft_type": "LORA", "target_modules": ["q_proj"]})),
    ],
)
def test_an_unreadable_adapter_is_named(tiny_t5, file, content):
    write_experiment(tiny_t5)
    save_adapter(tiny_t5)
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises(UserError, match=re.escape(str(file))):
        evaluate("--model", tiny_t5)


def test_a_stage_gives_the_workflows_answers_from_either_folder(tiny_llama):
    run = finish(write_experiment(tiny_llama, max_answer_tokens=50))
    assert len(set(stored_answers(run, "colours"))) > 1
    for folder in (run.stages[-1].checkpoint, run.stages[-1].checkpoint.parent):
        evaluate("--model", tiny_llama, "--first", 4, adapter=folder)
        found = read_csv("out.csv")
        assert found.columns.tolist() == ["task", "test_row", "label", "prediction"]
        assert found["prediction"].tolist() == as_saved(stored_answers(run, "colours")[:4])


def test_a_stage_is_refused_on_another_model(tiny_t5):
    checkpoint = finish(write_experiment(tiny_t5), stages=1).stages[0].checkpoint
    other = load_pretrained(tiny_t5, CPU, torch.float32)
    other.lm_head.weight.data[5] += 1
    other.save_pretrained("tiny-t5")
    transformers.AutoTokenizer.from_pretrained(tiny_t5).save_pretrained("tiny-t5")
    for model in ("tiny-t5", T5_SMALL):
        with pytest.raises(UserError, match="is another model"):
            evaluate("--model", model, adapter=checkpoint)


def test_another_file_is_replaced_only_by_force(tiny_t5):
    write_experiment(tiny_t5)
    save_adapter(tiny_t5)
    Path("notes.csv").write_text("mine")
    with pytest.raises(UserError, match="--force"):
        evaluate(out="notes.csv")
    assert Path("notes.csv").read_text() == "mine"
    evaluate("--force", out="notes.csv")
    assert len(read_csv("notes.csv")) == 6
