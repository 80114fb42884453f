"""Every host under every set of modifiers either works or is refused with a reason."""

from itertools import combinations

import pytest
import torch

from pipeline_lib.errors import UserError
from pipeline_lib.spec.registry import method_class
from tests.methods.courses import HOSTS, MODIFIERS, assert_same_logits, logits


def is_allowed(name):
    try:
        return bool(method_class(name))
    except UserError:
        return False


def fullest(host):
    """The host with each largest set of modifiers that it takes."""
    sets = [chosen for size in range(2, len(MODIFIERS) + 1) for chosen in combinations(MODIFIERS, size)]
    allowed = [chosen for chosen in sets if is_allowed("+".join([host, *chosen]))]
    return ["+".join([host, *chosen]) for chosen in allowed if not any(set(chosen) < set(more) for more in allowed)]


PAIRS = [name for host in HOSTS for modifier in MODIFIERS if is_allowed(name := f"{host}+{modifier}")]
COMBINED = PAIRS + [name for host in HOSTS for name in fullest(host)]


@pytest.mark.parametrize("name", COMBINED)
def test_a_modifier_changes_what_its_host_learns(trained, tiny_t5, tiny_llama, name):
    model = (tiny_t5, tiny_llama)[COMBINED.index(name) % 2]
    alone, modified = trained(model, name.split("+")[0]), trained(model, name, tasks=2)
    own = alone.methods[1].trainable
    assert set(own) <= set(modified.last.trainable)
    assert not all(torch.equal(modified.last.state[weights], alone.states[1][weights]) for weights in own)
    assert logits(modified.after(1), alone.rows(0)).isfinite().all()


@pytest.mark.parametrize("name", [name for name in PAIRS if name.endswith("+cgcl")])
def test_cgcl_with_its_additions_off_is_its_host(trained, tiny_llama, name):
    alone = trained(tiny_llama, name.split("+")[0])
    idle = trained(tiny_llama, name, tasks=2, alpha=0, noise_rate=0, parameter_noise=False)
    assert_same_logits(logits(idle.last, alone.rows(1)), logits(alone.methods[1], alone.rows(1)))
    widths = {weights.removeprefix("log_sigma.") for weights in idle.last.state if weights.startswith("log_sigma.")}
    assert widths == set(alone.methods[0].trainable) == set(alone.methods[1].trainable)


REFUSED = {
    "zeroshot+da": "trains nothing",
    "zeroshot+cgcl": "trains nothing",
    "zeroshot+replay": "trains nothing",
    "multitask+replay": "already trains on every earlier row",
    "progprompt+replay": "frozen weights",
    "epi+replay": "frozen weights",
    "pertask+replay": "frozen weights",
    "zeroshot+recall": "trains nothing",
    "multitask+recall": "already trains on every earlier row",
    "progprompt+recall": "frozen weights",
    "epi+recall": "frozen weights",
    "pertask+recall": "frozen weights",
    "lfpt5+recall": "lfpt5 has none",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_combination_without_meaning_fails_planning_and_says_why(plan, tiny_t5, name):
    with pytest.raises(UserError, match=REFUSED[name]):
        plan(tiny_t5, name)


def test_nothing_else_is_refused():
    pairs = {f"{host}+{modifier}" for host in HOSTS for modifier in MODIFIERS}
    assert pairs - set(PAIRS) == set(REFUSED)
