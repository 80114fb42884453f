import re
from types import SimpleNamespace

import pytest

from pipeline_lib.spec import registry
from tests.support import ROOT


@pytest.fixture
def guides_method(monkeypatch):
    """The example of docs/adding-a-method.md, offered as an installed package would offer it."""
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-a-method.md").read_text(), re.DOTALL)
    exec(code, module := {"__name__": "anchored"})
    monkeypatch.setattr(registry, "entry_points", lambda group: [SimpleNamespace(load=lambda: module["Anchored"])])
    registry.registry.cache_clear()
    yield
    registry.registry.cache_clear()
    registry.method_class.cache_clear()


def test_the_guides_example_trains_and_takes_modifiers(guides_method, plan, tiny_t5):
    loose, tight = (plan(tiny_t5, {"name": "anchored+cgcl", "pull": pull}, tasks=2).train() for pull in (0, 100))
    assert 0 < tight.histories[1].loss_distance[2] < loose.histories[1].loss_distance[2]


def test_the_table_of_methods_lists_every_one():
    listed = re.findall(r"^\| `\+?(\w+)` \|", (ROOT / "docs/methods.md").read_text(), re.MULTILINE)
    assert set(listed) == set(registry.registry())
