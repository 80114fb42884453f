"""What the rule `check` refuses before any training."""

import pytest

from pipeline_lib.errors import UserError
from pipeline_lib.jobs.check import check_experiment
from pipeline_lib.jobs.resources import Request
from tests.commands.experiments import finish, write_experiment


@pytest.mark.parametrize(
    ("change", "message"),
    [({"max_answer_tokens": 1}, "limited to 1 tokens"), ({"samples": 2}, "has 3 labels, but samples draws 2")],
)
def test_labels_that_could_never_score_are_refused(tiny_t5, change, message):
    plan = write_experiment(tiny_t5, **change)
    finish(plan, stages=0)
    with pytest.raises(UserError, match=message):
        check_experiment(plan.experiment)


def test_soft_prompts_and_draws_lengthen_an_evaluations_time_limit(tiny_t5):
    draws = {"name": "olora+cgcl", "noise_rate": 0, "prediction_draws": 8}
    plan = write_experiment(tiny_t5, ["olora", "lfpt5", draws])
    finish(plan, stages=0)
    plain, prompted, drawn = (Request(run.evaluations[-1], 0, 1).minutes for run in plan.runs)
    assert plain < prompted < drawn
