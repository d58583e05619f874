"""Fields and their kinds: the words that every other part shares."""

import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Json = dict[str, Any]
Kind = Literal["categorical", "numeric", "multi"]

PARTS = ("train", "valid", "test")
FALLBACK = 0  # the row, within each field, of rare and unseen values
PADDING = -1  # fills the unused slots of a multi-valued field


def column_name(header: str) -> str:
    """The name that a column goes by, whatever the case and spacing of its header."""
    return re.sub(r"[\s_\ufeff]+", "_", header).strip("_").casefold()


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    size: int  # rows in the embedding table, the fallback included
    separator: str = "|"
    hashed: bool = False
    edges: tuple[float, ...] = ()  # a numeric value's row is 1 + the count of edges at or below it
    decimal_comma: bool = False  # whether the training rows wrote this number with one
    calendar: str | None = None  # the part of the time column that this field holds


@dataclass(frozen=True)
class Layout:
    """How encoded rows index the one embedding table.

    A row of ids has one slot for each single-valued field, then equally many slots for each multi-valued field.
    """

    sizes: tuple[int, ...]
    multi: int = 0  # the last `multi` fields are multi-valued
    user: int | None = None
    item: int | None = None

    @property
    def fields(self) -> int:
        return len(self.sizes)

    @property
    def single(self) -> int:
        return self.fields - self.multi

    @property
    def offsets(self) -> tuple[int, ...]:
        """Each field's first row in the table, then the table's length."""
        return (0, *accumulate(self.sizes))

    def slot_starts(self, slots: int) -> list[int]:
        """Each field's first slot in a row of this many ids, then that number."""
        width = (slots - self.single) // self.multi if self.multi else 0
        return [*range(self.single), *(self.single + width * bag for bag in range(self.multi + 1))]


def flatten(settings: Json, prefix: str = "") -> Json:
    """Nested settings under dotted keys."""
    flat: Json = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
