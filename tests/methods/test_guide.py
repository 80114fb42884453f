import re
import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest

from pipeline_lib.api import Learner
from pipeline_lib.errors import UserError
from pipeline_lib.spec import registry
from pipeline_lib.spec.plugins import load_plugin
from pipeline_lib.spec.revisions import SHIPPED_METHODS
from tests.support import ROOT


@pytest.fixture
def plugins(tmp_path):
    """The examples of docs/adding-a-method.md, saved as it says."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-a-method.md").read_text(), re.DOTALL)
    files = [tmp_path / "anchored.py", tmp_path / "ewc.py"]
    for file, code in zip(files, examples, strict=True):
        file.write_text(code)
    return files


def test_the_first_example_trains_and_takes_modifiers(plugins, plan, tiny_t5):
    courses = (plan(tiny_t5, {"name": "anchored+cgcl", "pull": pull}, tasks=2, plugins=plugins) for pull in (0, 100))
    loose, tight = (course.train() for course in courses)
    assert 0 < tight.histories[1].loss_distance[2] < loose.histories[1].loss_distance[2]


def test_ewc_holds_the_weights_that_the_first_task_relied_on(plugins, plan, tiny_t5):
    courses = (plan(tiny_t5, {"name": "ewc", "strength": weight}, tasks=2, plugins=plugins) for weight in (0, 1e4))
    loose, tight = (course.train() for course in courses)
    assert (tight.histories[0].loss_ewc == 0).all()
    assert 0 < tight.histories[1].loss_ewc[2] < loose.histories[1].loss_ewc[2] / 2

    checkpoint = tight.run.stages[1].checkpoint
    with chdir(tight.folder):
        assert Learner.load(checkpoint).method.title == "EWC"
        shutil.copytree(checkpoint, "downloaded")
        with pytest.raises(UserError, match="--plugin"):
            Learner.load("downloaded")
        assert Learner.load("downloaded", plugins=plugins).method.title == "EWC"


def test_an_installed_package_may_offer_a_method(plugins, monkeypatch):
    anchored = load_plugin(plugins[0]).Anchored
    offered = SimpleNamespace(load=lambda: anchored, value="my_package:Anchored")
    monkeypatch.setattr(registry, "entry_points", lambda group: [offered])
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    assert registry.method_class("anchored") is anchored


def test_the_table_of_methods_lists_every_one():
    overview = (ROOT / "docs/methods.md").read_text().partition("\n## ")[0]
    listed = re.findall(r"^\| `\+?(\w+)` \|", overview, re.MULTILINE)
    assert set(listed) == set(registry.registry()) == SHIPPED_METHODS
