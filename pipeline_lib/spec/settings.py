"""An experiment's settings, with every default. A method's own settings are in that method's file."""

import re
from collections import Counter
from math import ceil, prod
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.columns import column_key
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.report_settings import ReportSettings
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.shipped_tasks import BATCHED, shipped_batches, shipped_names
from pipeline_lib.spec.task import MAX_ANSWER_TOKENS, Answers

USUAL_STEPS = 100
MAX_SWEEP_POINTS = 1000
PAPER_ORDERS = {
    number: tuple(tasks.split())
    for number, tasks in {
        "1": "dbpedia amazon yahoo agnews",
        "2": "dbpedia amazon agnews yahoo",
        "3": "yahoo amazon agnews dbpedia",
        "4": "mnli cb wic copa qqp boolqa rte imdb yelp amazon sst2 dbpedia agnews multirc yahoo",
        "5": "multirc boolqa wic mnli cb copa qqp rte imdb sst2 dbpedia agnews yelp amazon yahoo",
        "6": "yelp amazon mnli cb copa qqp rte imdb sst2 dbpedia agnews yahoo multirc boolqa wic",
    }.items()
}
_SUPERNI_NUMBERS = {
    "superni-1": (1572, 363, 1290, 181, 2, 1510, 639, 1729, 73, 1590, 748, 511, 591, 1687, 875),
    "superni-2": (748, 73, 1590, 639, 1572, 1687, 591, 363, 1510, 1729, 181, 511, 2, 1290, 875),
}
_BY_FIRST_WORD = {name.partition("_")[0]: name for name in shipped_names()}
SHIPPED_ORDERS = {
    **PAPER_ORDERS,
    **{
        order: tuple(_BY_FIRST_WORD[f"task{number:03}"] for number in numbers)
        for order, numbers in _SUPERNI_NUMBERS.items()
    },
    "trace-1": ("c-stance", "fomc", "meetingbank", "py150", "scienceqa", "numglue-cm", "numglue-ds", "20minuten"),
    "trace-2": ("numglue-cm", "numglue-ds", "fomc", "20minuten", "c-stance", "py150", "meetingbank", "scienceqa"),
    BATCHED: shipped_batches(),
}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("the list is empty")
    value, count = Counter(map(repr, values)).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{value} is listed twice")
    return values


def _sample_size(value: Any) -> Any:
    if str(value).lower() == "all":
        return "all"
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError(f"expected a positive number of rows or 'all', not {value!r}")
    return int(value)


Listed = (BeforeValidator(_as_list), AfterValidator(_distinct))
SampleSize = Annotated[int | Literal["all"], BeforeValidator(_sample_size)]
Precision = Literal["auto", "fp32", "bf16"]
Device = Literal["auto", "cuda", "cpu"]


class Training(Schema):
    """The key `train`. Each value is part of a stage's identity."""

    steps: PositiveInt | None = None
    """Updates for each task. By default 100, or one pass over the drawn rows if that takes more."""
    epochs: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Passes over each task's drawn rows, in place of `steps`: one number, or one for each task's name. The number of
    updates is rounded up."""
    batch_size: PositiveInt = 8
    """Rows in an update, over all devices. A batch larger than the sample runs on into the next pass."""
    learning_rate: PositiveFloat | None = None
    """The rate of every LoRA method that does not set its own. Prompt methods never use it."""
    schedule: Literal["constant", "linear", "cosine"] | None = None
    """How the rate falls over a task, for every method. By default only `epi`, `recall` and `scale` vary it."""
    warmup: float = Field(default=0.0, ge=0, lt=1)
    """The share of a task's updates over which the rate first rises from zero."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The optimiser's decoupled weight decay."""
    max_grad_norm: float = Field(default=1.0, ge=0)
    """Gradients are clipped to this norm; 0 turns clipping off."""
    dropout: bool = True
    """Whether the base model's dropout and the adapters' dropout are on."""
    max_source_tokens: int = Field(default=512, ge=16, le=8192)
    """The longest prompt. Soft prompts come on top, so that all methods read the same text."""
    precision: Precision = "auto"
    """Of the frozen model; `auto` is bf16 on a GPU from Ampere on, and otherwise fp32. On a CPU with fast bf16,
    `auto` also rounds the products of training, which is recorded as `bf16-mixed`. A run keeps the precision of its
    first stage. Trained weights are always fp32."""
    quantization: Literal["nf4"] | None = None
    """`nf4` holds the frozen model's linear layers in 4 bits, through bitsandbytes."""

    @field_validator("precision", mode="before")
    @classmethod
    def _refuse_fp16(cls, value: Any) -> Any:
        if str(value).lower() in {"fp16", "float16", "half"}:
            raise ValueError("fp16 overflows in T5 and is not supported: use bf16 or fp32")
        return value

    @field_validator("epochs", mode="before")
    @classmethod
    def _one_form(cls, epochs: Any) -> Any:
        """Left to the union, a mistake would be reported once for each form."""
        if epochs is None:
            return None
        if epochs == {}:
            raise ValueError("the mapping is empty")
        return TypeAdapter(dict[str, PositiveFloat] if isinstance(epochs, dict) else PositiveFloat).validate_python(
            epochs
        )

    @model_validator(mode="after")
    def _refuse_two_budgets(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give either steps or epochs, not both")
        return self

    def for_task(self, name: str) -> Self:
        """With this task's own number of epochs. A batch takes that of its whole task, unless it has its own."""
        if not isinstance(self.epochs, dict):
            return self
        # The experiment's file spells keys in lower case and with underscores.
        by_key = {column_key(task.replace("-", " ")): epochs for task, epochs in self.epochs.items()}
        for task in (name, re.sub(r"-\d+$", "", name)):
            if epochs := by_key.get(column_key(task.replace("-", " "))):
                return self.model_copy(update={"epochs": epochs})
        raise UserError(f"train.epochs gives no number for task {name!r}. Add one, or give one number for all tasks")

    def steps_for(self, rows: int) -> int:
        """The updates for a task of this many rows."""
        if isinstance(self.epochs, dict):
            raise UserError("train.epochs may name tasks only in an experiment's file. Give one number")
        if self.epochs:
            return max(ceil(round(self.epochs * rows / self.batch_size, 6)), 1)
        return self.steps or max(USUAL_STEPS, ceil(rows / self.batch_size))


def override_training(general: dict[str, Any], particular: dict[str, Any]) -> dict[str, Any]:
    """The particular `steps` or `epochs` replaces whichever of the two the general settings give."""
    budget = {"steps", "epochs"}
    return {
        key: value for key, value in general.items() if not (key in budget and budget & particular.keys())
    } | particular


class Compute(Schema):
    """The key `compute`: how work is laid out on devices. Changing it retrains nothing."""

    ranks: PositiveInt | None = None
    """Processes in a job. By default one for each GPU that a scheduler grants, and never more; else one."""
    jobs_per_gpu: PositiveInt = 1
    """Jobs on one machine that may share a GPU. A small model leaves most of one idle."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in one pass through the model. By default chosen from the model's family and the device."""
    zero_stage: int = 2
    """DeepSpeed's ZeRO stage: 0, 1 or 2."""
    gradient_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""

    @field_validator("zero_stage")
    @classmethod
    def _refuse_zero_3(cls, stage: int) -> int:
        if stage not in {0, 1, 2}:
            raise ValueError(
                f"ZeRO stage {stage} is not supported: use 0, 1 or 2. "
                "Stage 3 would shard the weights that penalties and parameter noise must read whole"
            )
        return stage


class MethodEntry(Schema):
    """An item of `methods`: a name, or a mapping whose further keys are the method's own settings."""

    name: str
    """A host, and any modifiers after `+`."""
    label: str | None = None
    """The name of its rows in scores and tables."""
    train: dict[str, Any] = Field(default_factory=dict)
    """Keys of `train` that differ for this method."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The method's own settings. They may also stand directly beside `name`."""
    sweep: dict[str, Annotated[tuple[Any, ...], *Listed]] = Field(default_factory=dict)
    """Lists of values for the method's settings or for keys of `train`. Every combination is a run."""

    @field_validator("sweep")
    @classmethod
    def _limit_points(cls, sweep: dict[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        if (points := prod(map(len, sweep.values()))) > MAX_SWEEP_POINTS:
            raise ValueError(f"the sweep has {points:,} combinations, and the limit is {MAX_SWEEP_POINTS:,}")
        return sweep


def _method_entry(value: Any) -> Any:
    if not isinstance(value, dict):
        return {"name": value} if isinstance(value, str) else value
    entry = {key: item for key, item in value.items() if key in MethodEntry.model_fields}
    beside = {key: item for key, item in value.items() if key not in entry}
    return (
        entry | {"settings": beside | entry.get("settings", {})}
        if isinstance(entry.get("settings", {}), dict)
        else entry
    )


class Grid(Schema):
    """One cross product of models, methods, sample sizes, orders and seeds."""

    models: Annotated[tuple[str, ...], *Listed]
    """Hub ids, as `owner/name` or `owner/name@revision`, or folders."""
    methods: Annotated[tuple[Annotated[MethodEntry, BeforeValidator(_method_entry)], ...], *Listed]
    """Methods to compare."""
    orders: dict[str, Annotated[tuple[str, ...], *Listed]] = Field(min_length=1)
    """Named lists of tasks, or a list of shipped orders: `1` to `6`, `superni-1`, `superni-2`, `trace-1`, `trace-2`
    and `banking77`."""
    samples: Annotated[tuple[SampleSize, ...], *Listed] = (100,)
    """Training rows for each task, or `all`."""
    samples_per: Literal["task", "class"] = "task"
    """`class` makes `samples` the number of rows for each label. Written answers count as one class."""
    seeds: Annotated[tuple[NonNegativeInt, ...], *Listed] = (0, 1, 2)
    """Each seed draws its own rows, initial weights and batches."""
    test_samples: PositiveInt | None = None
    """A seeded cap on the rows scored for each task."""
    score_on: Literal["test", "heldout", "validation"] = "test"
    """For tuning: `heldout` scores the training rows that were not drawn, and `validation` a fixed share of the
    training file that is then never drawn."""
    score_after: Literal["each_task", "last_task"] = "each_task"
    """`last_task` is enough for final accuracy; forgetting needs `each_task`. Switching trains nothing."""
    scenario: Literal["task_incremental", "class_incremental"] = "task_incremental"
    """`class_incremental` makes the tasks batches of one growing set of labels. No prompt then names a task or lists
    labels, and every row is answered with all the labels learnt so far."""
    answers: Answers = "auto"
    """`generate` has the model write a label, and `rank` takes the likeliest one. `auto` generates for the published
    benchmark and ranks elsewhere. Switching trains nothing."""
    monitor: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    """Tasks that are never trained on. They are scored on the bare model and after every scored stage."""
    max_answer_tokens: int | None = Field(default=None, ge=1, le=MAX_ANSWER_TOKENS)
    """The longest answer to any task. By default it is 50 for labels, and each task's own limit for written answers."""
    cue_share: float | None = Field(default=None, ge=0, le=1)
    """Plant a word that agrees with the label in this share of the training rows, and score its effect."""
    data_source: str | None = None
    """A folder or URL that mirrors the benchmarks' files. By default they come from pinned upstream commits."""
    wordnet: str | None = None
    """A folder or zip file with WordNet 3.0. By default it is fetched into the user's cache."""
    chat_template: Literal["auto", False] = "auto"
    """`auto` puts each prompt into the tokeniser's chat template, if it has one; `false` never does."""
    device: Device = "auto"
    """`auto` takes a GPU if there is one."""
    train: Training = Field(default_factory=Training)
    """How each task is trained."""
    compute: Compute = Field(default_factory=Compute)
    """How work is laid out on devices."""
    method_settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings for every use of a host or modifier, such as `{cgcl: {alpha: 0.001}}`."""
    table: str | None = Field(default=None, coerce_numbers_to_str=True)
    """Gives this grid's runs a table of their own, under this name."""

    @field_validator("chat_template", mode="before")
    @classmethod
    def _read_false(cls, value: Any) -> Any:
        return False if str(value).lower() in {"false", "no", "off"} else value

    @field_validator("orders", mode="before")
    @classmethod
    def _expand_shipped_orders(cls, orders: Any) -> Any:
        if not isinstance(orders, dict):
            return {name: _shipped_order(name) for name in _distinct(tuple(map(str, _as_list(orders))))}
        # Here banking77 is the name of a task, which may be the user's own.
        named = SHIPPED_ORDERS.keys() - {BATCHED}
        return {
            str(name): _shipped_order(str(tasks)) if str(tasks).isdecimal() or str(tasks) in named else tasks
            for name, tasks in orders.items()
        }

    @model_validator(mode="after")
    def _refuse_cues_in_batches(self) -> Self:
        if self.cue_share is not None and self.scenario == "class_incremental":
            raise ValueError(
                "cue_share chooses cue words for each task separately, so it needs scenario: task_incremental. Remove "
                "cue_share, or change the scenario"
            )
        return self


def _shipped_order(name: str) -> tuple[str, ...]:
    if name.lower() not in SHIPPED_ORDERS:
        raise ValueError(unknown("order", name, SHIPPED_ORDERS) + ". Write your own as {name: [task, ...]}")
    return SHIPPED_ORDERS[name.lower()]


class Experiment(Schema):
    """A whole config file. Any key of a grid may stand at the top level, where it applies to every grid."""

    name: str = Field(coerce_numbers_to_str=True)
    """Outputs go to `results/<name>/`."""
    grids: tuple[Grid, ...] = Field(min_length=1)
    """Several cross products, each overriding top-level keys. Without this key the top level is the only one."""
    tasks: dict[str, OwnTask] = Field(default_factory=dict)
    """Your own tasks, by the names that orders use."""
    plugins: Annotated[tuple[Path, ...], BeforeValidator(_as_list)] = ()
    """Python files that define your own methods."""
    report: ReportSettings = Field(default_factory=ReportSettings)
    """How results are shown. Changing it trains nothing."""

    @field_validator("name")
    @classmethod
    def _name_a_folder(cls, name: str) -> str:
        if not (name[:1].isalnum() and name.isprintable() and len(name) <= 100) or set(name) & set("/\\{}"):
            raise ValueError(
                f"{name!r} cannot name a folder: start with a letter or digit, use no slash or brace, "
                "and keep to 100 characters"
            )
        return name
