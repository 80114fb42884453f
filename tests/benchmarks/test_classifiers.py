import re

from benchmarks import classifier, ranking
from pipeline_lib.spec.shipped_tasks import shipped_batches
from tests.support import SHARED, needs_shared
from tests.tiny_encoders import save_encoder

pytestmark = needs_shared
MIRROR = ["--data-source", str(SHARED / "data")]


def test_a_growing_classifier_is_scored(tmp_path, capsys):
    model = str(save_encoder(tmp_path / "encoder"))
    classifier.main([*MIRROR, "--model", model, "--seeds", "0", "--undrawn", "--tasks", *shipped_batches()[:2]])
    accuracy, told = map(
        float, re.search(r"mean: accuracy (\S+), told the batch (\S+),", capsys.readouterr().out).groups()
    )
    assert 100 / 22 < accuracy <= told <= 100


def test_ranking_is_timed_against_generating(tiny_t5, capsys, monkeypatch):
    monkeypatch.setattr(ranking, "_MANY_LABELS", 90)
    ranking.main([*MIRROR, "--model", str(tiny_t5), "--epochs", "0.1", "--rows", "1"])
    assert re.findall(r"^(\d+) labels: .*\dx", capsys.readouterr().out, re.MULTILINE) == ["77", "90"]
