"""The search against scoring every label with a pass of its own."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation, Lora
from pipeline_lib.modeling.backbone import DecodingState
from pipeline_lib.modeling.ranking import LabelTrie, rank_labels
from tests.lessons import load, toy_rows
from tests.tiny_models import save_t5

END = 1


def random_labels(count, seed, tokens=range(4, 9), longest=4):
    """Few tokens, so that many labels begin alike and some are the start of others."""
    generator, labels = random.Random(seed), set()
    while len(labels) < count:
        labels.add((*generator.choices(tokens, k=generator.randint(1, longest)), END))
    return [np.array(label) for label in generator.sample(sorted(labels), count)]


def assert_best(ranking, scores, top, atol):
    labels, found = zip(*ranking, strict=True)
    assert len(set(labels)) == min(top, len(scores))
    np.testing.assert_allclose(found, np.sort(scores)[::-1][:top], atol=atol)
    np.testing.assert_allclose(found, scores[list(labels)], atol=atol)


@torch.no_grad()
def brute_force(backbone, row, adapt, labels):
    rows = [replace(row, target=label) for label in labels]
    draws = [backbone.forward(rows, adaptation).logits.softmax(-1) for adaptation in adapt(rows)]
    tokens = torch.stack(draws).mean(0)[range(len(draws[0])), np.concatenate(labels)].log()
    return np.array([part.sum() for part in tokens.split([len(label) for label in labels])])


def adapting(backbone):
    """Two states, each with soft prompts, a prefix where one can be had, and two blocks whose gates differ by row."""
    torch.manual_seed(0)

    def draw():
        projections = {name: backbone.projections[name] for name in backbone.targets()}
        lora = {
            name: Lora(torch.randn(len(own.paths), 4, own.inputs) / 5, torch.randn(len(own.paths), own.outputs, 4) / 5)
            for name, own in projections.items()
        }
        before, after = torch.randn(2, 2, backbone.width)
        prefix = torch.randn(backbone.prefix_shape(3)) if backbone.is_packed else None
        return Adaptation(lora, prompt_before=before, prompt_after=after, prefix=prefix)

    draws = [draw(), draw()]
    return lambda rows: [
        replace(each, gates=torch.tensor([[len(row.source) % 3, 0.5] for row in rows])) for each in draws
    ]


@pytest.fixture(scope="module")
def tiny_general_t5(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("models") / "umt5", "umt5")


@pytest.mark.parametrize("model", ["t5", "llama", "general", "general_t5", "gpt2"])
def test_the_best_labels_are_those_of_scoring_each(request, model):
    backbone, tokenizer = load(request.getfixturevalue(f"tiny_{model}"))
    if model == "gpt2":
        backbone.can_cache = False
    rows, labels = toy_rows(tokenizer, 3, labelled=False), random_labels(20, 0, longest=3)
    for adapt, top in ((lambda rows: [Adaptation()], 1), (adapting(backbone), 4)):
        rankings = rank_labels(backbone, rows, adapt, LabelTrie(labels), top)
        for row, ranking in zip(rows, rankings, strict=True):
            assert_best(ranking, brute_force(backbone, row, adapt, labels), top, atol=1e-3)


class Scripted(DecodingState):
    """A backbone and its decoding in one, whose logits are a function of the row and of what it has been fed."""

    is_packed = True

    def __init__(self, logits_after):
        self.logits_after, self.prompts, self.widths = logits_after, 0, []

    def answer_batches(self, rows, draws, answer_tokens):
        return (list(range(len(rows)))[start : start + 2] for start in range(0, len(rows), 2))

    def forward(self, rows, adaptation):
        self.prompts += len(rows)
        self.paths = [()] * len(rows)
        self.advance(torch.tensor([row.source[0] for row in rows]))
        return self

    def advance(self, tokens):
        self.paths = [(*path, token) for path, token in zip(self.paths, tokens.tolist(), strict=True)]
        self.logits = torch.stack([self.logits_after(path) for path in self.paths])
        self.widths.append(len(self.paths))

    def keep(self, rows):
        self.paths = [self.paths[row] for row in rows.tolist()]

    def rank(self, rows, labels, top):
        asked = [TokenRow(np.array([row])) for row in range(rows)]
        return rank_labels(self, asked, lambda rows: [Adaptation()], LabelTrie(labels), top)

    def score(self, row, label):
        return sum(self.logits_after((row, *label[:at])).log_softmax(0)[token].item() for at, token in enumerate(label))


@pytest.mark.parametrize("seed", range(12))
def test_the_search_is_exact_however_misleading_the_beginnings_are(seed):
    sharpness, top = (0.1, 2, 8)[seed % 3], (1, 2, 7, 99)[seed % 4]
    model = Scripted(lambda path: sharpness * torch.from_numpy(np.random.default_rng([seed, *path]).normal(size=9)))
    labels = random_labels(40, seed)
    labels.append(labels[0])  # as two labels may be that differ in characters which the model lacks
    for row, ranking in enumerate(model.rank(3, labels, top)):
        assert_best(ranking, np.array([model.score(row, label) for label in labels]), top, atol=1e-4)
    assert max(model.widths) <= 32


def test_a_label_does_not_win_by_being_the_start_of_another():
    likeliest = {(0,): 4, (0, 4): 5, (0, 4, 5): END}
    model = Scripted(lambda path: 5 * torch.eye(9)[likeliest[path]])
    [ranking] = model.rank(1, [np.array([4, END]), np.array([4, 5, END])], 2)
    assert [label for label, _ in ranking] == [1, 0]


def test_a_model_that_is_sure_pays_for_one_label_of_a_thousand():
    labels = random_labels(1000, 0, tokens=range(4, 30))
    model = Scripted(lambda path: 9 * torch.eye(30)[labels[path[0]][len(path) - 1]])
    assert [ranking[0][0] for ranking in model.rank(5, labels, 1)] == list(range(5))
    assert (model.prompts, sum(model.widths)) == (5, sum(map(len, labels[:5])))


def test_logits_that_are_no_numbers_end_the_search():
    assert len(Scripted(lambda path: torch.full((9,), torch.nan)).rank(2, random_labels(5, 0), 1)) == 2
