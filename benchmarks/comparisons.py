"""The comparisons of one model's training and evaluation. Each yields lines of a table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from benchmarks.older import Older
from benchmarks.ours import Ours
from benchmarks.peer import Peer
from benchmarks.sides import Side
from benchmarks.stock import Stock
from benchmarks.workload import Workload, shortest, some
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.spec.registry import registry

Lines = Iterator[tuple[str, str]]
MAX_ANSWER_TOKENS = 50
UPDATES_BEFORE_ANSWERING = 30


@dataclass
class Race:
    """What each side took and answered, task by task."""

    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    answers: dict[str, list[str]] = field(default_factory=dict)
    shortened: list[bool] = field(default_factory=list)

    def total(self, side: str) -> float:
        return sum(self.seconds[side].values())

    def ratio(self, side: str, to: str = "ours") -> str:
        return f"{self.total(side) / self.total(to):.2f}x"

    def worst(self, side: str) -> str:
        ratio, task = min((self.seconds[side][task] / own, task) for task, own in self.seconds["ours"].items())
        return f"{ratio:.2f}x ({task})"

    def equal(self, side: str, to: str = "ours", *, only_whole: bool = False) -> str:
        rows = zip(self.answers[side], self.answers[to], self.shortened, strict=True)
        same = [one.strip() == other.strip() for one, other, shortened in rows if not (only_whole and shortened)]
        return f"{sum(same)} of {len(same)}"


@dataclass
class Comparisons:
    workload: Workload
    train: list[ExampleSet]
    test: list[ExampleSet]
    rows: int
    """Test rows for each task."""
    updates: int
    """For each task."""
    seed: int
    scratch: Path
    """Holds the adapter that all sides answer with."""
    answer_tokens: int | None = None
    """A lower limit than the tasks' own."""
    peer_batch: int | None = None

    def training(self) -> Lines:
        seconds: Counter[str] = Counter()
        with Side(Ours, self.workload) as ours, Side(Stock, self.workload) as stock:
            stock.call("begin_task")
            ours.call("begin", "olora")
            batches = self._samples(self.updates * self.workload.rows_per_update)
            for side in (ours, stock):
                side.call("train", some(batches[0], self.workload.rows_per_update, self.seed))
            for rows in batches:
                seconds.update(ours=ours.time("train", rows), stock=stock.time("train", rows))
            yield "training against stock", f"{seconds['stock'] / seconds['ours']:.2f}x"
            yield "  backbone", ours.call("backbone_kind")
            yield "  precision", ours.call("precision")
            yield "  peak memory, ours / stock", _memory(ours, stock)
            yield from self._rates(ours, batches, seconds["ours"], passes=2)

    def older(self, checkout: Path, data_source: str | None) -> Lines:
        """Training against another checkout's, both at their default settings."""
        seconds, workload = Counter[str](), self.workload
        with Side(Ours, workload) as ours, Older(checkout, workload.folder, workload.device, data_source) as older:
            ours.call("begin", "olora")
            batches = self._samples(self.updates * workload.rows_per_update)
            first = some(self.train[0], workload.rows_per_update, self.seed + 1)
            ours.call("train", first)
            older.train(first)
            for rows in batches:
                seconds.update(ours=ours.time("train", rows), older=older.train(rows)[Side.counts_cpu_time])
            yield "training against the older checkout", f"{seconds['older'] / seconds['ours']:.2f}x"
            yield "  precision", ours.call("precision")

    def evaluation(self) -> Lines:
        with ExitStack() as stack:
            stock, tuned = (stack.enter_context(self._stock(tuned=tune)) for tune in (False, True))
            ours = stack.enter_context(self._answering())
            race = self._race({"ours": ours, "stock": stock, "tuned": tuned})
            yield "evaluation against stock", race.ratio("stock")
            yield "  backbone", ours.call("backbone_kind")
            yield "  against tuned stock", race.ratio("tuned")
            yield "  on the worst task", race.worst("stock")
            if not self.workload.shape:
                yield (
                    "  answers equal to stock's",
                    f"{race.equal('stock', only_whole=True)} rows that were not shortened",
                )
            yield "  peak memory, ours / stock", _memory(ours, stock)
            yield from self._rates(ours, self._tests(), race.total("ours"), passes=1)

    def peer(self) -> Lines:
        with self._peer("float32") as peer, self._peer("int8") as int8, self._answering() as ours:
            race = self._race({"ours": ours, "peer": peer, "int8": int8})
            yield "evaluation against CTranslate2 in fp32", race.ratio("peer")
            yield "  on the worst task", race.worst("peer")
            yield "  answers equal to its", race.equal("peer")
            yield "  peak memory, ours / its", _memory(ours, peer)
            yield "  rows a second", f"{len(race.shortened) / race.total('ours'):,.1f}"
            yield "  against CTranslate2 in int8", race.ratio("int8")
            yield "  its answers in int8 equal to those in fp32", race.equal("int8", "peer")

    def long_answers(self) -> Lines:
        with self._peer("float32") as peer, self._stock() as stock, self._answering() as ours:
            race = self._race({"ours": ours, "peer": peer, "stock": stock})
            for side, title in (("stock", "stock"), ("peer", "CTranslate2 in fp32")):
                yield f"long answers against {title}", race.ratio(side)
                yield "  on the worst task", race.worst(side)
                yield "  answers equal to its", race.equal(side)
            yield "  peak memory, ours / stock / CTranslate2", _memory(ours, stock, peer)
            yield "  tokens in an answer", f"{ours.call('mean_tokens', race.answers['ours']):.0f}"

    def library(self) -> Lines:
        """How much of the lead over stock is oneDNN's fp32 products, and how much its bf16 ones."""
        with ExitStack() as stack:
            sides = {
                "stock": self._stock(),
                "plain": self._answering("fp32", with_onednn=False),
                "fp32": self._answering("fp32"),
                "ours": self._answering(),
            }
            race = self._race({name: stack.enter_context(side) for name, side in sides.items()})
        yield "against stock, with stock's own products", race.ratio("stock", "plain")
        yield "  with oneDNN's fp32 products", race.ratio("stock", "fp32")
        yield "  at default settings", race.ratio("stock")
        yield "  answers equal to those in fp32", race.equal("fp32")

    def overheads(self) -> Lines:
        """What CGCL and fourteen earlier tasks add."""
        seconds: Counter[str] = Counter()
        with self._answering() as ours:
            ours.call("copy_block", "late", 15)
            keys = ["olora", "late"]
            ours.call("answer", some(max(self.test, key=_characters), self.rows // 2, self.seed), 2, "late")
            for rows in (some(rows, self.rows // 2, self.seed) for rows in self.test):
                limit = self._limit(ours.call("describe", rows))
                keys.reverse()
                seconds.update({f"answer {key}": ours.time("answer", rows, limit, key) for key in keys})
            ours.call("copy_block", "late", 14)
            ours.call("begin", "olora")
            ours.call("begin", "olora+cgcl")
            keys = ["olora", "olora+cgcl", "late"]
            longest = max(self._samples(self.workload.rows_per_update), key=_characters)
            for key in keys:
                ours.call("train", longest, key)
            # One update at a time and in rotating order, so that the machine's changes of speed meet all alike.
            for turn, (index, task) in product(range(len(keys) * self.updates), enumerate(self.train)):
                rows = some(task, self.workload.rows_per_update, self.seed + turn)
                lead = (turn + index) % len(keys)
                seconds.update({key: ours.time("train", rows, key) for key in keys[lead:] + keys[:lead]})
        yield "CGCL's update against O-LoRA's", f"{seconds['olora+cgcl'] / seconds['olora']:.2f}x the time"
        yield "task 15's update against task 1's", f"{seconds['late'] / seconds['olora']:.2f}x the time"
        yield (
            "task 15's evaluation against task 1's",
            f"{seconds['answer late'] / seconds['answer olora']:.2f}x the time",
        )

    def profile(self) -> Lines:
        answering, training = Counter[str](), Counter[str]()
        with self._answering() as ours:
            for rows in (some(rows, self.rows // 2, self.seed) for rows in self.test):
                answering += ours.call("profile", "answer", rows, self._limit(ours.call("describe", rows)))
            ours.call("begin", "olora")
            ours.call("train", some(self.train[0], self.workload.rows_per_update, self.seed))
            for rows in self._samples(self.updates * self.workload.rows_per_update):
                training += ours.call("profile", "train", rows)
        for work, seconds in (("evaluation", answering), ("training", training)):
            for kind, taken in seconds.most_common():
                yield f"{work}: {kind}", f"{taken / seconds.total():.0%}"

    def tokenising(self) -> Lines:
        hundred = [some(rows, 100, self.seed) for rows in self.train]
        with Side(Ours, self.workload) as ours, Side(Stock, self.workload) as stock:
            for size, sets in (("100 rows a task", hundred), ("the whole training files", self.train)):
                seconds: Counter[str] = Counter()
                for rows in sets:
                    seconds.update(ours=ours.time("tokenise", rows), stock=stock.time("tokenise", rows))
                rate = sum(len(rows.examples) for rows in sets) / seconds["ours"]
                yield (
                    f"tokenising {size}",
                    f"{seconds['stock'] / seconds['ours']:.2f}x stock, {rate:,.0f} rows a second",
                )

    def memory(self) -> Lines:
        rows = next(rows for rows in self.test if rows.task.name == "agnews")
        with self._answering() as ours:
            limit = self._limit(ours.call("describe", some(rows, 1, self.seed)))
            for count in (6 * self.rows, 60 * self.rows):
                answers = ours.call("answer", some(rows, count, self.seed), limit)
                yield f"peak memory over {len(answers)} rows of agnews", f"{ours.peak_gigabytes():.2f} GB"

    def methods(self) -> Lines:
        """Two whole stages of each method, then answers of a label's length, as multiples of O-LoRA's time."""
        names = [f"inclora+{name}" if kind.is_modifier else name for name, kind in registry().items()]
        samples = [some(rows, 100, self.seed) for rows in self.train if rows.task.name in ("dbpedia", "agnews")]
        test = some(next(rows for rows in self.test if rows.task.name == "dbpedia"), self.rows, self.seed)
        with Side(Ours, self.workload) as ours:
            limit = ours.call("describe", test)["label_tokens"]

            def times(name: str) -> tuple[float, float]:
                ours.call("begin", name, 10 * self.updates, "timed")
                return ours.time("learn", samples, "timed"), ours.time("answer", test, limit, "timed")

            times("olora")
            after = times("olora")
            for name in names:
                if not ours.call("can_run", name):
                    yield name, "needs the packed backbone"
                    continue
                # O-LoRA is timed on both sides of each method, since the machine's speed drifts.
                before, own, after = after, times(name), times("olora")
                learning, answering = (2 * it / (a + b) for it, a, b in zip(own, before, after, strict=True))
                yield name, f"learns in {learning:.2f}x, answers in {answering:.2f}x"

    def _samples(self, count: int) -> list[ExampleSet]:
        whole_updates = [min(count, len(rows.examples) // 8 * 8) for rows in self.train]
        return [some(rows, size, self.seed) for rows, size in zip(self.train, whole_updates, strict=True)]

    def _tests(self) -> list[ExampleSet]:
        return [some(rows, self.rows, self.seed) for rows in self.test]

    def _race(self, sides: Mapping[str, Side]) -> Race:
        race, tests = Race(), self._tests()
        for side in sides.values():
            side.call("answer", some(self.train[0], 8, self.seed), 2)
        for rows in tests:
            about = sides["ours"].call("describe", rows)
            race.shortened += about["shortened"]
            limit = rows.task.answer_limit(self.answer_tokens) if rows.task.is_written else self._limit(about)
            for name, side in sides.items():
                race.answers.setdefault(name, []).extend(side.call("answer", rows, limit))
                race.seconds.setdefault(name, {})[rows.task.name] = side.seconds
        return race

    def _limit(self, about: dict) -> int:
        """Random weights never end an answer, so theirs stop where the longest label would."""
        return about["label_tokens"] if self.workload.shape else MAX_ANSWER_TOKENS

    def _adapter(self) -> Path:
        """It is trained on short rows, which teach the form of an answer at the least cost."""
        folder = self.scratch / "adapter"
        if not folder.exists():
            with Side(Ours, self.workload) as ours:
                samples, steps = [shortest(rows, 32) for rows in self._samples(128)], UPDATES_BEFORE_ANSWERING
                if self.workload.shape:
                    samples, steps = samples[:1], 1
                ours.call("learn_to_answer", samples, steps, folder, self.scratch / "checkpoint")
        return folder

    def _answering(self, precision: str = "auto", with_onednn: bool = True) -> Side:
        self._adapter()
        ours = Side(Ours, self.workload, precision, with_onednn)
        ours.call("load", self.scratch / "checkpoint")
        return ours

    def _stock(self, *, tuned: bool = False) -> Side:
        return Side(Stock, self.workload, self._adapter(), tuned)

    def _peer(self, compute_type: str) -> Side:
        if not (converted := self.scratch / "converted").exists():
            with self._stock(tuned=True) as merged:
                merged.call("export", self.scratch)
        return Side(Peer, self.workload, converted, compute_type, self.peer_batch)

    def _rates(self, ours: Side, sets: list[ExampleSet], seconds: float, passes: int) -> Lines:
        described = [ours.call("describe", rows) for rows in sets]
        peak = max(ours.call("multiply", 20) / ours.seconds for _ in range(3))
        reached = passes * sum(about["operations"] for about in described) / seconds
        yield "  tokens a second", f"{sum(about['tokens'] for about in described) / seconds:,.0f}"
        yield "  share of the matrix-product rate", f"{reached / peak:.0%} of {peak / 1e9:,.0f} GFLOP/s"


def _memory(*sides: Side) -> str:
    return " / ".join(f"{side.peak_gigabytes():.2f}" for side in sides) + " GB"


def _characters(rows: ExampleSet) -> float:
    """In the average row. The longest rows are run first and untimed, so that the heap has grown to its size."""
    return sum(len(example.text) for example in rows.examples) / len(rows.examples)
