"""Takes a method through made-up tasks, and keeps what the tests want to look at."""

from contextlib import chdir
from dataclasses import replace

import torch

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.engine.devices import open_devices
from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.lesson import TaskLesson, Workspace
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.methods.base import Item
from pipeline_lib.spec.registry import registry
from tests.lessons import history, toy_examples, toy_run

HOSTS = [name for name, method in registry().items() if not method.is_modifier]
MODIFIERS = [name for name, method in registry().items() if method.is_modifier]
SMALL_SETTINGS = {
    "lfpt5": {"prompt_tokens": 12, "pseudo_attempts": 4, "pseudo_tokens": 24},
    "prototypes": {"random_features": 128},
    "recall": {"probes": 20, "cooldown": 0},
}


class Course:
    """One run in a folder of its own. Its lists have an entry for each task."""

    def __init__(self, folder, model, method, *, tasks=3, train=None, **config):
        self.folder, self.model = folder, model
        self.methods, self.records, self.histories, self.files_present = [], [], [], []
        train = {"weight_decay": 0.1, "dropout": False} | (train or {})
        with chdir(folder):
            self.run = toy_run(model, method, tasks, train=train, method_settings=SMALL_SETTINGS, **config)
            self.samples = [_awkward(ExampleSet.read(stage.data[-1])) for stage in self.run.stages]

    def train(self):
        """Each stage from the checkpoint before it, with no data on disk but its own."""
        files = [stage.data[-1] for stage in self.run.stages]
        with chdir(self.folder):
            for stage in self.run.stages:
                for sample, file in zip(self.samples, files, strict=True):
                    sample.write(file) if file in stage.data else file.unlink(missing_ok=True)
                self.files_present.append(sum(file.exists() for file in files))
                self.methods.append(train_stage(stage).method)
                self.records.append(read_record(stage.checkpoint))
                self.histories.append(history(stage))
        return self

    @property
    def states(self):
        return [method.state for method in self.methods]

    @property
    def last(self):
        return self.methods[-1]

    @property
    def in_fp32(self):
        return self.records[0].machine.precision == "fp32"

    def lesson(self, index):
        stage = self.run.stages[index]
        samples = self.samples[index + 1 - len(stage.data) : index + 1]
        items = [Item(sample.task, example) for sample in samples for example in sample.examples]
        devices = open_devices(stage.device, stage.train.precision)
        return TaskLesson(items, stage, devices, Workspace(shared=stage.store.shared))

    def loaded(self, index, checkpoint):
        """A new method at this task, holding a checkpoint or nothing."""
        learner = Learner.of(self.run.stages[index], self.model, self.lesson(index).devices)
        if checkpoint:
            learner.restore(self.folder / checkpoint, read_record(self.folder / checkpoint))
        learner.method.tasks = [sample.task for sample in self.samples[: index + 1]]
        return learner.method

    def after(self, index):
        return self.loaded(index, self.run.stages[index].checkpoint)

    def begun(self, index):
        """A new method as it stands before the task's first update."""
        method = self.loaded(index, self.run.stages[index - 1].checkpoint if index else None)
        with chdir(self.folder), torch.no_grad():
            method.begin_task(self.lesson(index))
        for name in method.trainable:
            method.state[name].requires_grad_()
        return method

    def rows(self, index):
        """Labelled rows of a task, which training did not meet."""
        sample = toy_examples(self.samples[index].task.name, 5, seed=2)
        return self.last.encode([Item(sample.task, example) for example in sample.examples])


def _awkward(sample):
    """Eight rows, of which two are duplicates and one is alone in its class."""
    lone = sample.examples[0]
    others = [example for example in sample.examples if example.label != lone.label]
    examples = [lone, *(others * 2)[:7]]
    return replace(sample, examples=[replace(example, row=row) for row, example in enumerate(examples)])


@torch.no_grad()
def logits(method, rows, task=None, **changes):
    adaptation = method.adapt(method.state, rows, len(method.tasks) - 1 if task is None else task)
    return method.model.forward(rows, replace(adaptation, **changes)).logits


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def assert_same_logits(actual, expected):
    """To the rounding of the model's precision."""
    tolerance = 1e-4 if expected.dtype == torch.float32 else 0.05 * float(expected.abs().max())
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def assert_zero(tensor, atol=1e-5):
    torch.testing.assert_close(tensor, torch.zeros_like(tensor), atol=atol, rtol=0)
