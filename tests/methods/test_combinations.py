"""Every host under every set of modifiers either works or is refused with a reason."""

from itertools import combinations
from unittest.mock import patch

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
def test_each_modifier_does_its_own_job_on_its_host_and_no_other(plan, tiny_t5, tiny_llama, name):
    course, kind = plan((tiny_t5, tiny_llama)[COMBINED.index(name) % 2], name, tasks=2), method_class(name)
    with patch.object(kind, "terms", autospec=True, side_effect=kind.terms) as terms:
        course.train()
    batches = [call.args[1] for call in terms.call_args_list if call.args[0] is course.last]
    met, parts, log = {item.example.text for batch in batches for item in batch}, name.split("+"), course.histories[1]
    old, new = (sample.examples for sample in course.samples)

    noisy = {text for example in new for text in example.noisy}
    assert bool(met & noisy) == ("da" in parts or "cgcl" in parts)
    assert bool(met & {example.text for example in old}) == ("replay" in parts) or kind.is_joint
    if "recall" in parts:  # the drift counts from where the task began
        assert log.loss_drift.iloc[0] == 0 < log.loss_drift.iloc[-1]
        assert log.loss_recall.iloc[-1] > 0
    assert ("lora.o.B" in course.last.state) == ("scale" in parts)
    if "cgcl" in parts:
        method = course.last
        means = [weights for weights in method.trainable if not weights.startswith("log_sigma.")]
        first, second = method.training_state(0), method.training_state(1)
        assert {weights for weights in first if not torch.equal(first[weights], second[weights])} == set(means)
        assert log.sigma_spread.iloc[-1] > 0.01
    assert logits(course.after(1), course.rows(0)).isfinite().all()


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
    "prototypes+da": "trains nothing",
    "prototypes+cgcl": "trains nothing",
    "prototypes+replay": "trains nothing",
    "prototypes+recall": "trains nothing",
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
    "zeroshot+scale": "trains nothing",
    "prototypes+scale": "trains nothing",
    "progprompt+scale": "progprompt has none",
    "epi+scale": "epi has none",
    "lfpt5+scale": "lfpt5 has none",
    "slao+recall": "a different, merged block",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_combination_without_meaning_fails_planning_and_says_why(plan, tiny_t5, name):
    with pytest.raises(UserError, match=REFUSED[name]):
        plan(tiny_t5, name)


def test_nothing_else_is_refused():
    pairs = {f"{host}+{modifier}" for host in HOSTS for modifier in MODIFIERS}
    assert pairs - set(PAIRS) == set(REFUSED)
