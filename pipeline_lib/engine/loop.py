"""The one training loop. It knows no method by name."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.engine.batches import batches
from pipeline_lib.engine.devices import MIXED, Devices
from pipeline_lib.engine.progress import DIVERGED
from pipeline_lib.engine.schedule import rate_factor
from pipeline_lib.engine.snapshots import Snapshots
from pipeline_lib.engine.updates import make_split_update, make_update
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Item, Method, Penalty, State, Term
from pipeline_lib.methods.parts.teachers import divergence
from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.kernels import upload
from pipeline_lib.spec.settings import Training

Entry = dict[str, float]
"""What is logged about one update."""


def fit(
    method: Method,
    items: Sequence[Item],
    steps: int,
    train: Training,
    devices: Devices,
    zero_stage: int = 0,
    on_update: Callable[[Entry], None] = lambda entry: None,
    snapshots: Snapshots | None = None,
) -> list[Entry]:
    """Train `method.trainable` for `steps` updates."""
    snapshots = snapshots or Snapshots(None, devices)
    history = snapshots.restore_method(method)
    weights = {name: nn.Parameter(method.state[name]) for name in method.trainable}
    method.state |= weights
    optimiser = method.optimiser(method.parameter_groups(), train.weight_decay)
    rates = [group["lr"] for group in optimiser.param_groups]
    outside_norm = method.penalties_outside_norm()
    make = make_split_update if outside_norm else make_update
    update: Callable[..., float] = make(optimiser, train.max_grad_norm, devices, zero_stage * method.is_elementwise)
    snapshots.restore_optimiser(optimiser)
    for entry in history:
        on_update(entry)
    numbered = enumerate(batches(items, train.batch_size, steps, method.seed_for("batches")))
    for step, batch in islice(numbered, len(history), None):
        started = time.perf_counter()
        torch.manual_seed(method.seed_for("dropout", step, devices.rank))
        factor = rate_factor(method, train, step, steps)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * factor

        terms, penalties = method.terms(batch, step), method.penalties(step)
        values, gradient_source = _accumulate(method, method.training_state(step), terms, train.dropout, devices)
        weighted = {name: penalty.weight * penalty.value for name, penalty in penalties.items()}
        uncounted = [weighted.pop(name) for name in penalties if name in outside_norm]
        # Ranks' gradients are averaged. Each rank has all of a penalty, but only its share of the terms.
        loss = devices.ranks * gradient_source + sum(weighted.values())
        with torch.no_grad():
            gauges = method.gauges()
        norm = update(loss, sum(uncounted, loss.new_zeros(()))) if outside_norm else update(loss)

        values |= {name: penalty.value.item() for name, penalty in penalties.items()}
        parts: dict[str, Term | Penalty] = {**terms, **penalties}
        tokens = sum(len(row.source) + len(row.target) for term in terms.values() for row in term.rows)
        entry = {
            "step": step + 1,
            "loss": sum(part.weight * values[name] for name, part in parts.items()),
            **{f"loss_{name}": value for name, value in values.items()},
            **{name: gauge.item() for name, gauge in gauges.items()},
            "grad_norm": norm,
            "tokens_per_second": tokens / (time.perf_counter() - started),
            "peak_memory_bytes": devices.peak_memory(),
        }
        _check_finite(entry, method)
        history.append(entry)
        on_update(entry)
        snapshots.save_if_due(method, optimiser, history)
    method.state |= {name: weight.detach().clone() for name, weight in weights.items()}
    return history


def _accumulate(
    method: Method, state: State, terms: Mapping[str, Term], with_dropout: bool, devices: Devices
) -> tuple[dict[str, float], Tensor]:
    """Pass this rank's share of the terms' rows through the model, in as many micro-batches as they need.

    Returns each term's value over all ranks, and a scalar whose gradient is that of this rank's weighted share.
    So the ranks meet once an update, whatever their numbers of micro-batches.
    """
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in state.items() if tensor.requires_grad}
    seen, task, model = {**state, **leaves}, len(method.tasks) - 1, method.model
    if devices.precision == MIXED:
        model = model.with_bf16_products()
    listed = list(terms.values())
    divisors = [max(sum(len(row.target) for row in term.rows), 1) if term.is_mean else 1 for term in listed]
    work = [(row, which, index) for which, term in enumerate(listed) for index, row in enumerate(term.rows)]
    work = sorted(work, key=lambda piece: -len(piece[0].source))[devices.rank :: devices.ranks]
    rows = [row for row, _, _ in work]
    totals = torch.zeros(len(listed), device=model.device)
    with torch.no_grad():
        prompt_tokens = method.adapt(seen, rows[:1], task).prompt_tokens if rows else 0
    dropped = [with_dropout and listed[which].with_dropout for _, which, _ in work]
    for batch in _passes(model, rows, dropped, prompt_tokens):
        part = [rows[index] for index in batch]
        logits = model.forward(part, method.adapt(seen, part, task), with_dropout=dropped[batch[0]]).logits
        log_probs = logits.float().log_softmax(-1)
        term_of_token = np.repeat([work[index][1] for index in batch], [len(row.target) for row in part])
        loss = torch.zeros((), device=model.device)
        for which in np.unique(term_of_token):
            members = [work[index][2] for index in batch if work[index][1] == which]
            tokens = np.flatnonzero(term_of_token == which)
            own = (
                log_probs if len(tokens) == len(log_probs) else log_probs.index_select(0, upload(tokens, model.device))
            )
            value = _summed_loss(listed[which], members, own) / divisors[which]
            totals[which] += value.detach()
            loss = loss + listed[which].weight * value
        loss.backward()
    source = torch.zeros((), device=model.device)
    for name, leaf in leaves.items():
        if leaf.grad is not None:
            source = source + (state[name] * leaf.grad).sum()
    return dict(zip(terms, devices.total(totals).tolist(), strict=True)), source


def _passes(
    model: Backbone, rows: Sequence[TokenRow], dropped: Sequence[bool], extra_tokens: int
) -> Iterator[list[int]]:
    """Micro-batches, each either all with dropout or all without."""
    for kind in (True, False):
        alike = [index for index, own in enumerate(dropped) if own == kind]
        for batch in model.micro_batches([rows[index] for index in alike], extra_tokens, training=True):
            yield [alike[index] for index in batch]


def _summed_loss(term: Term, members: list[int], log_probs: Tensor) -> Tensor:
    if term.spared:
        starts = np.cumsum([0, *(len(term.rows[index].target) for index in members[:-1])])
        pairs = [(start + at, token) for start, i in zip(starts, members, strict=True) for at, token in term.spared[i]]
        places = upload(np.array(pairs, np.int64).reshape(-1, 2), log_probs.device).unbind(1)
        log_probs = log_probs.index_put(places, log_probs.new_full((), -torch.inf)).log_softmax(-1)
    if term.teacher is None:
        targets = upload(np.concatenate([term.rows[index].target for index in members]), log_probs.device)
        return nn.functional.nll_loss(log_probs, targets, reduction="sum")
    return divergence([term.teacher[index] for index in members], log_probs)


def _check_finite(entry: Entry, method: Method) -> None:
    if broken := [f"{name} is {value}" for name, value in entry.items() if not math.isfinite(value)]:
        raise UserError(
            f"{DIVERGED} on task {method.tasks[-1].name} at step {entry['step']}: {', '.join(broken)}. "
            "Nothing was saved. Try a lower learning rate"
        )
