"""The statistics behind `prototypes`, against the textbook's formulas."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_lib.methods.parts.calibration import ScoreCalibration
from pipeline_lib.methods.parts.class_statistics import ClassStatistics
from pipeline_lib.methods.parts.discriminant import Discriminant
from pipeline_lib.methods.parts.fourier import fourier_features, random_directions


def gaussians(sizes, width, seed=0, distance=1.0):
    generator = torch.Generator().manual_seed(seed)
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = distance * torch.randn(len(sizes), width, generator=torch.Generator().manual_seed(99))
    return (centres[classes] + torch.randn(len(classes), width, generator=generator)) / width**0.5, classes


def statistics_of(features, classes, earlier=None):
    earlier = earlier or ClassStatistics.empty(features.shape[1])
    return earlier.with_rows(features.__getitem__, classes, max(len(earlier.counts), int(classes.max()) + 1))


@settings(max_examples=25)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(0, 99), st.integers(1, 3))
def test_any_portions_give_the_means_and_scatter_of_all_rows(sizes, seed, portions):
    features, classes = gaussians(sizes, 8, seed)
    firsts = torch.tensor([0, *sizes[:-1]]).cumsum(0)
    others = [
        row for row in torch.randperm(len(classes), generator=torch.Generator().manual_seed(seed)) if row not in firsts
    ]
    found = None
    for rows in torch.tensor([*firsts, *others]).chunk(portions):
        found = statistics_of(features[rows], classes[rows], found)
    means = torch.stack([features[classes == number].mean(0) for number in range(len(sizes))])
    deviations = features - means[classes]
    assert found.counts.tolist() == sizes
    torch.testing.assert_close(found.means, means)
    torch.testing.assert_close(found.root.T @ found.root, deviations.T @ deviations, atol=2e-3, rtol=0)


@pytest.mark.parametrize("width", [6, 40])
def test_a_left_out_row_is_scored_as_by_a_classifier_that_never_saw_it(width):
    features, classes = gaussians([2, 5, 7], width)
    whole = Discriminant(statistics_of(features, classes), 0.3)
    for row, found in enumerate(whole.left_out_scores(features, classes)):
        rest = torch.arange(len(classes)) != row
        counts, means, root = vars(statistics_of(features[rest], classes[rest])).values()
        gaps = features[row] - means
        squares = (gaps @ torch.linalg.inv(root.T @ root + 0.3 * torch.eye(width)) * gaps).sum(1)
        torch.testing.assert_close(found, (float(whole.spread) / counts - squares) / 2, atol=2e-3, rtol=1e-3)


def test_a_small_class_holds_its_own_against_a_large_one():
    found = Discriminant(statistics_of(*gaussians([2, 60], 200, distance=0.3)), 1.0)
    features, classes = gaussians([200, 200], 200, seed=1, distance=0.3)
    scores = features @ found.weights.T + found.biases
    assert (scores.argmax(1) == classes).float().view(2, -1).mean(1).min() > 0.7
    assert (scores - found.spread / found.counts / 2).argmax(1)[:200].float().mean() > 0.9, "the plain rule fails"


def test_a_label_without_rows_is_never_chosen():
    features, classes = gaussians([3, 0, 4], 10)
    found = Discriminant(ClassStatistics.empty(10).with_rows(features.__getitem__, classes, 4), 0.1)
    for scores in (features @ found.weights.T + found.biases, found.left_out_scores(features, classes)):
        assert scores.isfinite().all()
        assert not scores.softmax(1)[:, [1, 3]].any()


def test_the_temperature_is_found_from_labels_drawn_under_it():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(2000, 10, generator=generator) / 10
    classes = torch.multinomial((30 * scores).softmax(1), 1, generator=generator)[:, 0]
    fitted = ScoreCalibration().with_scores(scores, classes, 1)
    assert math.exp(fitted.log_sharpness) == pytest.approx(30, rel=0.1)
    after_one_row = fitted.with_scores(scores[:1], scores[:1].argmin(1), 2001 / 2000)
    assert after_one_row.log_sharpness == pytest.approx(fitted.log_sharpness, abs=0.02)


def test_a_text_far_from_every_class_keeps_the_order_of_its_labels():
    tight = ScoreCalibration(closeness=0.9, closeness_variance=0.0005)
    confidences = tight.confidences(torch.tensor([[-12.0, -20.0, 0.0, -11.0]]), torch.tensor([0.4]))
    assert confidences.argsort(descending=True).tolist() == [[2, 3, 0, 1]]
    assert confidences.sum() < 1e-6


def test_fourier_features_follow_the_gaussian_kernel_and_never_change():
    points, _ = gaussians([20], 16)
    directions = random_directions(16, 4096, 0)
    features = fourier_features(points, directions)
    torch.testing.assert_close(
        features @ features.T, (-(torch.cdist(points, points) ** 2) / 2).exp(), atol=0.08, rtol=0
    )
    assert float(directions[0, 0] / directions[1, 0]) == pytest.approx(1.764052 / 0.400157, rel=1e-4)
