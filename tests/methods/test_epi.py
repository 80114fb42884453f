from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline_lib.data.examples import Example
from pipeline_lib.methods.base import Item
from pipeline_lib.methods.epi import Epi
from pipeline_lib.spec.task import Task
from tests.methods.courses import assert_same

METHOD = "epi"
TASK = Task(name="points", header="", labels=("0", "1"))


class OnPoints(Epi):
    """Each row is its own feature vector."""

    def encode(self, items):
        return [item.example.text for item in items]

    def features(self, rows):
        return torch.tensor(np.array(rows), dtype=torch.float64)


def router(tasks, **settings):
    """A task is a list of classes, and a class an array of points."""
    method = OnPoints(Epi.Settings(**settings))
    method.attach(None, None, [], 0)
    for task in tasks:
        method.tasks.append(None)
        items = [Item(TASK, Example(0, point, str(label))) for label, points in enumerate(task) for point in points]
        method.end_task(SimpleNamespace(items=items))
    return method


def gaussians(sizes, width, distance):
    generator = np.random.default_rng(0)
    shape = generator.normal(size=(width, width))
    return [
        [distance * generator.normal(size=width) + generator.normal(size=(size, width)) @ shape for size in task]
        for task in sizes
    ]


QUERIES = 3 * np.random.default_rng(1).normal(size=(200, 12))


def test_only_the_new_prefix_is_trained(course):
    method = course.last
    assert method.trainable == ["prefix"]
    assert method.state["prefix"].shape == method.model.prefix_shape(16)
    assert_same(method.state["past_prefix"], torch.stack([state["prefix"] for state in course.states[:2]]))


def test_the_router_is_the_same_whatever_the_prefixes_hold(course, trained):
    other = trained(course.model, "epi", prefix_spread=5.0).last
    assert not torch.allclose(other.state["prefix"], course.last.state["prefix"])
    for name in ("class_means", "covariance_root"):
        assert_same(other.state[name], course.last.state[name])


def test_features_are_the_stock_models_mean_hidden_state(course):
    method, rows = course.last, course.rows(0)
    stock = getattr(method.model.model, "encoder", method.model.model.base_model)
    states = [stock(torch.tensor(row.text[None], device=method.model.device))[0] for row in rows]
    expected = torch.cat([state.double().mean(1) for state in states])
    torch.testing.assert_close(method.features(rows), expected, atol=1e-5 if course.in_fp32 else 0.1, rtol=0)


def test_training_rows_are_routed_to_their_task(course):
    assert course.methods[0].route(course.rows(1)) == [0] * 5
    for task in range(3):
        assert course.last.route(course.last.encode(course.lesson(task).items)) == [task] * 8


def test_well_separated_gaussians_are_routed_exactly():
    tasks = gaussians([(40, 40)] * 3, 6, distance=30)
    method = router([[points[:20] for points in task] for task in tasks])
    for index, task in enumerate(tasks):
        assert method.route(np.concatenate([points[20:] for points in task])) == [index] * 40


@pytest.mark.parametrize("shrinkage", [0, 0.01, 1])
@pytest.mark.parametrize("sizes", [[(3, 2, 1), (4, 1), (1, 1)], [(9, 30), (20, 5, 1), (7, 7)]])
def test_routing_follows_the_formula_with_few_rows_and_with_many(sizes, shrinkage):
    tasks = gaussians(sizes, 12, distance=1)
    by_task = [[np.cov(points.T) for points in task if len(points) > 1] for task in tasks]
    covariance = sum(np.mean(own, axis=0) for own in by_task if own) / len(tasks)
    inverse = np.linalg.pinv(covariance + shrinkage * np.trace(covariance) / 12 * np.eye(12), rcond=1e-12)
    gaps = [[QUERIES - points.mean(0) for points in task] for task in tasks]
    expected = np.argmin([np.min([(gap @ inverse * gap).sum(1) for gap in task], axis=0) for task in gaps], axis=0)
    assert router(tasks, shrinkage=shrinkage).route(QUERIES) == expected.tolist()


@pytest.mark.parametrize("spread", [np.vstack([np.eye(12), -np.eye(12)]), np.zeros((2, 12)), np.zeros((1, 12))])
def test_with_a_round_covariance_or_none_the_nearest_mean_decides(spread):
    means = np.random.default_rng(2).normal(size=(3, 12))
    nearest = np.linalg.norm(QUERIES[:, None] - means, axis=2).argmin(1)
    assert router([[mean + spread] for mean in means]).route(QUERIES) == nearest.tolist()


def test_the_router_does_not_depend_on_the_order():
    tasks = gaussians([(3, 4), (5, 1), (2, 2)], 12, distance=1)
    expected = router(tasks).route(QUERIES)
    for order in permutations(range(3)):
        assert [order[position] for position in router([tasks[index] for index in order]).route(QUERIES)] == expected


def test_the_rate_rises_for_a_tenth_and_then_falls():
    method = Epi(Epi.Settings())
    assert [method.rate_factor(step, 100) for step in (0, 9, 55, 99)] == pytest.approx([0.1, 1, 0.5, 1 / 90])
    assert method.rate_factor(0, 1) == 1


def test_written_answers_are_one_class():
    method, written = router([]), Task(name="written", header="", labels=())
    method.tasks.append(written)
    items = [Item(written, Example(row, point, f"answer {row}")) for row, point in enumerate(QUERIES[:9])]
    method.end_task(SimpleNamespace(items=items))
    assert_same(method.state["class_means"].float(), torch.tensor(QUERIES[:9]).mean(0, keepdim=True).float())
