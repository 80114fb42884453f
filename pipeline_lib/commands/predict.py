"""`cgcl predict`: labels a file of new texts."""

from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.commands.outputs import check_new_file, write_csv
from pipeline_lib.data.in_memory import task_to_answer
from pipeline_lib.data.plain_text import plain_text
from pipeline_lib.data.user_texts import read_texts
from pipeline_lib.engine.predictions import Prediction, way_to_answer
from pipeline_lib.errors import UserError
from pipeline_lib.spec.settings import Device
from pipeline_lib.storage.selection import SavedStage


def label_file(
    saved: SavedStage,
    source: Path,
    out: Path,
    task_name: str | None,
    columns: Sequence[str] | None,
    *,
    device: Device,
    force: bool,
    top: int = 1,
    min_confidence: float = 0.0,
) -> str:
    if out.exists() and source.exists() and out.samefile(source):
        raise UserError(f"--out is the input file {source}: choose another name")
    check_new_file(out, may_replace=force)
    task = task_to_answer(saved.record.tasks, task_name)
    way_to_answer(task, top, min_confidence)
    texts = [example.text for example in read_texts(task, source, columns)]

    from pipeline_lib.engine.learner import Learner

    found = Learner.open(saved, device).predictions(task, texts, top, min_confidence, "Rows answered")
    labels, further = set(task.labels), range(2, min(top, len(task.labels)) + 1)
    header = ["row", "text", "prediction", "is_label", "shortened", "confidence", *["cut_off"] * task.is_written]
    header += [f"{name}_{place}" for place in further for name in ("prediction", "confidence")]
    rows = (
        [
            number,
            plain_text(task, text),
            each.answer or "",
            each.answer in labels,
            each.shortened,
            _figure(each.confidence),
            *[each.cut_off] * task.is_written,
            *_runners_up(each, len(further)),
        ]
        for number, (text, each) in enumerate(zip(texts, found, strict=True))
    )
    write_csv(out, header, rows)
    counts = {"Rows": len(found)}
    if task.is_written:
        counts["answers cut off"] = sum(each.cut_off for each in found)
    else:
        counts["answers that are no label"] = sum(
            each.answer not in labels and each.answer is not None for each in found
        )
    counts["texts shortened"] = sum(each.shortened for each in found)
    if min_confidence:
        counts[f"left empty for a confidence below {min_confidence:g}"] = sum(each.answer is None for each in found)
    return f"Wrote {out}. " + "; ".join(f"{what}: {count}" for what, count in counts.items())


def _runners_up(prediction: Prediction, places: int) -> list[str]:
    cells = [cell for label, confidence in prediction.ranking[1:] for cell in (label, _figure(confidence))]
    return cells + [""] * (2 * places - len(cells))


def _figure(confidence: float | None) -> str:
    return "" if confidence is None else f"{confidence:.4f}"
