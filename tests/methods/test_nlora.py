import pytest
import torch

from pipeline_lib.methods.nlora import NLora
from tests.methods.courses import assert_same_logits, logits

METHOD = "nlora"


def penalty(down, up, product):
    method = NLora(NLora.Settings(sparse_product=product))
    a, b = torch.tensor([down], dtype=torch.float), torch.tensor([up], dtype=torch.float)
    method.state = {"lora.q.A": a, "lora.q.B": b, "lora.v.A": a, "lora.v.B": 0 * b}
    method.state |= {f"past_{name}": matrix + 1 for name, matrix in method.state.items()}
    return method.penalties(0)["sparsity"].value.item()


@pytest.mark.parametrize(
    ("down", "up", "small", "whole"),
    [([[1, -2]], [[3], [4]], 5, 21), ([[1, 1]], [[1], [-1]], 0, 4), ([[1, -2, 7]], [[3], [4]], 5, 70)],
)
def test_both_forms_match_a_hand_calculation_that_ignores_old_blocks(down, up, small, whole):
    assert (penalty(down, up, "AB"), penalty(down, up, "BA")) == (small, whole)


def test_the_penalty_starts_each_task_at_zero(course):
    for history in course.histories:
        assert history.loss_sparsity[0] == 0 < history.loss_sparsity[1]


def test_without_its_penalty_it_is_olora_without_its_own(course, trained):
    plain = trained(course.model, "nlora", tasks=2, sparsity=0).last
    olora = trained(course.model, "olora", tasks=2, orthogonality=0).last
    assert_same_logits(logits(plain, course.rows(0)), logits(olora, course.rows(0)))


@pytest.mark.parametrize("product", ["AB", "BA"])
def test_a_larger_weight_leaves_a_smaller_norm(plan, tiny_llama, product):
    entries = [{"name": "nlora", "sparsity": weight, "sparse_product": product} for weight in (0.001, 1)]
    weak, strong = (plan(tiny_llama, entry, tasks=1, train={"steps": 8}).train().last for entry in entries)
    assert strong.penalties(0)["sparsity"].value < weak.penalties(0)["sparsity"].value
