import logging
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from pipeline_lib.errors import UserError
from pipeline_lib.modeling.loading import load_pretrained


def test_unused_weights_pass_in_silence_and_missing_ones_are_refused(tiny_llama, tmp_path, caplog, monkeypatch):
    library = logging.getLogger("transformers")
    monkeypatch.setattr(library, "propagate", True)
    level, file = library.level, shutil.copytree(tiny_llama, tmp_path / "model") / "model.safetensors"
    weights = load_file(file) | {"left.over": torch.ones(2)}
    save_file(weights, file)
    load_pretrained(file.parent, torch.device("cpu"), torch.float32)
    assert (caplog.text, library.level) == ("", level)

    save_file({name: weight.clone() for name, weight in weights.items() if name != "model.norm.weight"}, file)
    with pytest.raises(UserError, match=r"lacks 1 weights, such as model\.norm\.weight"):
        load_pretrained(file.parent, torch.device("cpu"), torch.float32)
