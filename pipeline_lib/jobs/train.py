"""The job that learns one task."""

import os
import shutil
from pathlib import Path

import torch

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.model_files import model_folder
from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.engine.devices import open_devices
from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.lesson import Workspace
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.threads import granted_threads
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.stage_identity import sources_of
from pipeline_lib.spec.stages import Stage


def train_stage(stage: Stage) -> Learner:
    samples = [ExampleSet.read(path) for path in stage.data]
    learner, store = open_learner(stage, stage.previous_checkpoint), stage.store
    # Progress is worth resuming only from the same start and on the same kind of machine.
    start = stage.previous_checkpoint and read_record(stage.previous_checkpoint).weights_sha256
    devices = learner.devices
    snapshots = stage.checkpoint.with_name("progress")
    conditions = digest(start, devices.device.type, devices.precision, devices.ranks, stage.compute.zero_stage)
    events = store.logs / "tensorboard" / stage.key
    learner.learn_examples(samples, Workspace(True, events, store.shared, snapshots / conditions))
    if devices.is_main:
        learner.write(stage.checkpoint, stage, stage.previous_checkpoint)
        shutil.rmtree(snapshots, ignore_errors=True)
    devices.finish()
    return learner


def open_learner(stage: Stage, checkpoint: Path | None) -> Learner:
    """A run keeps the precision of its first stage, wherever its later jobs land."""
    if sources_of(stage.method.kind) != stage.method.sources:
        raise UserError(f"the code of {stage.method.name} changed after this run was planned: run the command again")
    if threads := granted_threads(os.environ):  # torch reads them as it is imported, which a warm process did long ago
        torch.set_num_threads(threads)
    record = read_record(checkpoint) if checkpoint else None
    devices = open_devices(stage.device, record.machine.precision if record else stage.train.precision)
    learner = Learner.of(stage, model_folder(stage.model), devices)
    if checkpoint and record:
        learner.restore(checkpoint, record)
    return learner
