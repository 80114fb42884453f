import pytest
import torch

from pipeline_lib.engine.answering import answer_rows
from pipeline_lib.errors import UserError
from tests.methods.courses import assert_same, logits

METHOD = "progprompt"


def test_only_the_new_prompt_is_trained(course):
    assert [record.trainable_parameters for record in course.records] == [10 * 32] * 3
    assert_same(course.last.state["past_prompt"], torch.stack([state["prompt"] for state in course.states[:2]]))


def test_a_new_prompt_copies_rows_of_the_embedding_table(course):
    method = course.begun(1)
    assert (method.state["prompt"][:, None] == method.model.embedding).all(2).any(1).all()


def test_a_task_reads_its_own_prompt_and_then_the_earlier_ones(course):
    prompts = [state["prompt"] for state in course.states]
    for task in range(3):
        adaptation = course.last.adapt(course.last.state, course.rows(task), task)
        assert_same(adaptation.prompt_before, torch.cat(prompts[task::-1]))


@pytest.mark.parametrize(("prompt", "task", "matters"), [(0, 1, True), (1, 0, False)])
def test_earlier_prompts_matter_to_later_tasks_and_not_the_reverse(course, prompt, task, matters):
    method, rows = course.after(2), course.rows(task)
    method.state["past_prompt"][prompt] += 1
    assert torch.equal(logits(method, rows, task), logits(course.last, rows, task)) != matters


def test_answering_without_the_task_is_an_error(course):
    with pytest.raises(UserError, match=r"ProgPrompt .* only the tasks that it has learnt"):
        answer_rows(course.last, course.rows(0), 3)
