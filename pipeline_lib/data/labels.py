"""Gives each value of a user's label column its one spelling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from pipeline_lib.data.readers.cells import FileRow
from pipeline_lib.data.user_texts import clean
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.task import label_key

MAX_LABELS = 1000
MAX_LABEL_CHARACTERS = 200
IF_WRITTEN = "If the column holds written answers, name it as target in place of label; for chats, target: assistant"


class Labels:
    """Decided by the training rows alone, whose last cell is the label."""

    def __init__(
        self,
        rows: Sequence[FileRow],
        where: str,
        names: Mapping[str, str],
        *,
        grows: bool = False,
        keeps_unused: bool = False,
    ) -> None:
        """A batch of a set of labels that `grows` may have a single one. `keeps_unused` keeps names that no row has."""
        self._listed = list(names)
        # A column may hold the names themselves; a value of the same spelling comes first.
        self._names = {_key(name): _tidy(name) for name in names.values()}
        renamed: dict[str, str] = {}
        for value, name in names.items():
            if renamed.setdefault(_key(value), _tidy(name)) != _tidy(name):
                raise UserError(
                    f"label_names gives two names to the value {value!r}, since values are compared without case and "
                    "spacing. Keep one of them"
                )
        self._names |= renamed
        counts: Counter[str] = Counter()
        keys: set[str] = set()
        for row in rows:
            counts[label := self.of(row, where)] += 1
            keys.add(_key(label))
            if len(keys) > MAX_LABELS:
                raise UserError(
                    f"{where}, row {row.number}: over {MAX_LABELS:,} labels. Does label name the right column? "
                    + IF_WRITTEN
                )
        if names:
            self.all = tuple(
                name for name in dict.fromkeys(map(_tidy, names.values())) if keeps_unused or name in counts
            )
        else:
            for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
                self._names.setdefault(_key(spelling), spelling)
            self.all = tuple(self._names[key] for key in sorted(self._names))
        if len(self.all) < 2 and not grows:
            raise UserError(f"{where}: a task needs at least two labels, and every row has {self.all[0]!r}")

    def of(self, row: FileRow, where: str) -> str:
        value = row.cells[-1]
        if label := self._names.get(_key(value)):
            return label
        place, label = f"{where}, row {row.number}", _tidy(value)
        if not label:
            raise UserError(f"{place}: the label is empty. Fill it in or delete the row")
        if len(label) > MAX_LABEL_CHARACTERS:
            raise UserError(
                f"{place}: the label has over {MAX_LABEL_CHARACTERS} characters. Does label name the right column? "
                + IF_WRITTEN
            )
        if self._listed:
            raise UserError(f"{place}: {unknown('label', label, self._listed)}")
        return label


@lru_cache(4 * MAX_LABELS)
def _tidy(value: str) -> str:
    return " ".join(clean(value).split())


@lru_cache(4 * MAX_LABELS)
def _key(value: str) -> str:
    return label_key(clean(value))
