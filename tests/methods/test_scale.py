import pytest
import torch
import transformers

from pipeline_lib.methods.lora import CURRENT, blocks
from pipeline_lib.modeling.loading import as_backbone
from pipeline_lib.spec.registry import build_method

METHOD = "inclora+scale"


def test_it_adapts_every_layer_but_those_with_wide_inputs(trained, tiny_t5, tiny_llama):
    t5, llama = (set(blocks(trained(model, METHOD).last.state, CURRENT)) for model in (tiny_t5, tiny_llama))
    assert t5 == {"q", "k", "v", "o", "wi"}
    assert llama == {"q", "k", "v", "o", "gate", "up"}


def test_narrow_embeddings_do_not_make_every_layer_count_as_wide():
    sizes = {"word_embed_proj_dim": 8, "hidden_size": 16, "ffn_dim": 32, "num_attention_heads": 2}
    model = transformers.OPTForCausalLM(transformers.OPTConfig(vocab_size=512, num_hidden_layers=2, **sizes))
    method = build_method(METHOD, {})
    method.attach(as_backbone(model), None, [], 0)
    assert {"q", "k", "v", "out", "fc1"} <= method.projections.keys()
    assert "fc2" not in method.projections


def test_target_modules_still_choose_the_layers(trained, tiny_t5):
    assert set(blocks(trained(tiny_t5, METHOD, tasks=1, target_modules=("wo",)).last.state, CURRENT)) == {"wo"}


def test_a_step_of_b_is_the_hosts_times_the_size_of_the_layers_own_weights(plan, tiny_model):
    def after_one_step(**method):
        return plan(tiny_model, method | {"target_modules": "all-linear"}, tasks=1, train={"steps": 1}).train().last

    alone, scaled = after_one_step(name="inclora"), after_one_step(name=METHOD, rate_gain=7)
    for name, block in blocks(scaled.state, CURRENT).items():
        plain = blocks(alone.state, CURRENT)[name]
        assert plain.B.abs().max() > 1e-4
        assert torch.equal(block.A, plain.A)
        for site, path in enumerate(scaled.projections[name].paths):
            weight = scaled.model.model.get_submodule(path).weight.float()
            torch.testing.assert_close(block.B[site], plain.B[site] * 7 * weight.norm() / weight.numel() ** 0.5)


def test_later_steps_stretch_only_their_own_change(trained, tiny_t5):
    method = trained(tiny_t5, METHOD).begun(1)
    weights = method.state[f"{CURRENT}.v.B"]
    optimiser, path = method.optimiser(method.parameter_groups(), 0.0), []
    for _ in range(3):
        weights.grad = torch.ones_like(weights)
        optimiser.step()
        path.append(weights.clone())
    assert path[0].max() < 0
    torch.testing.assert_close(path[2], 3 * path[0], rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("name", "ramp", "factors"),
    [
        (METHOD, 0.5, [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]),
        (METHOD, 0, [1] * 8),
        ("inclora+recall+scale", 0.25, [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_the_rate_rises_over_the_ramp(name, ramp, factors):
    method = build_method(name, {"ramp": ramp})
    assert [method.rate_factor(step, 8) for step in range(8)] == factors
