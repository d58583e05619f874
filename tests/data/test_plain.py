"""A few plain rows skip Polars. They must get just what they would get among many."""

import random
import zlib
from collections import Counter
from dataclasses import astuple, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support import prepare, table

from crossfield.data.features import plain
from crossfield.data.hashing import text_checksums, text_hashes
from crossfield.data.history.feature import find
from crossfield.data.reading import cells, lookup
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.sources import from_objects
from crossfield.errors import CrossfieldError

TEXTS = [1, 2, 30, -4, "1", "007", "8", "a", "b c", "café", "東京", "true", "new", "x:y", "2020-01-31", None]
ODD_TEXTS = [
    1.0,
    2.5,
    True,
    "8.0",
    "1.0.0",
    ".0",
    "",
    " a",
    "a\u00a0",
    "a\x1f",
    "cafe\u0301",
    "True",
    "2020-01-31T00:00",
]
NUMBERS = [0, 3, -7, 1.234, -0.0, 1e-7, 1e300, float("inf"), float("nan"), "12", "-3", None]
ODD_NUMBERS = ["1.234", "1,234", "2.5", "1e3", " 4", "n/a", "many", "٣", True, 2**70]
LISTS = ["a", "a|b c", "café|a|a", "new|8", 1, None]
ODD_LISTS = ["a||b c", "|a", "a |b c", "8.0|a", "True|a", "cafe\u0301|a", ["a", 8], [], "|".join("a" * 1001)]
TIMES = [1_600_000_150, "1600000250", "2020-09-13 12:30:00", "2020-09-13T12:29:01.5Z", datetime(2020, 9, 13, 12, 31)]
ODD_TIMES = [None, 1_600_000_150_000, 1.6e9, "2020-02-30 12:00:00", "13/09/2020", datetime(2020, 9, 13, 12, tzinfo=UTC)]
CELLS = {
    **dict.fromkeys(("user", "item", "hashed", "brand"), (TEXTS, ODD_TEXTS)),
    **dict.fromkeys(("price", "size"), (NUMBERS, ODD_NUMBERS)),
    **dict.fromkeys(("tags", "genres"), (LISTS, ODD_LISTS)),
    "time": (TIMES, ODD_TIMES),
}
BESIDE = ("brand", "size", "genres")


@pytest.fixture(scope="module")
def encoder(folder):
    draw = random.Random(0).choices
    texts = ["1", "2", "30", "007", "8.0", "a", "b c", "café", "true", "2020-01-31", None]
    lists = ["a|b c", "8.0|café", "1", None]
    log = {name: draw(texts, k=400) for name in ("user", "item", "hashed")}
    log |= {"price": draw([0, 1.234, 3, 12, None], k=400), "tags": draw(lists, k=400), "click": draw([0, 1], k=400)}
    pl.DataFrame(log | {"time": 1_600_000_000 + np.arange(400)}, strict=False).write_csv(folder / "log.csv")
    side = {"item": texts[:9], "brand": texts[2:], "size": [*"12345678", "1.125"], "genres": ["a|b c"] * 5 + lists}
    pl.DataFrame(side).write_csv(folder / "items.csv")
    fields = (
        "price:numeric,size:numeric,tags:multi,genres:multi,brand:categorical,hashed:{kind:categorical,hash_buckets:9}"
    )
    roles = [f"data.{role}={role}" for role in ("user", "item", "time")]
    history = "data.history.keys=[user,item,[user,genres],[price,hashed]]"
    more = "data.label=click", "data.items.path=items.csv", "data.calendar=[hour]", f"+data.fields={{{fields}}}"
    return prepare(*table(folder / "log.csv", *roles, history, *more)).encoder


def draw_records(rng):
    """Mostly plain, so that one odd cell decides."""
    names = [name for name in CELLS if name not in BESIDE or rng.random() < 0.3]
    records = [{name: rng.choice(CELLS[name][0]) for name in names} for _ in range(rng.choice([1, 1, 3]))]
    if rng.random() < 0.5:
        name = rng.choice(names)
        records[0][name] = rng.choice(CELLS[name][1])
    if rng.random() < 0.1:
        name = rng.choice(names)
        header = rng.choice([f" {name.title()}", f"{name}:token", "other"])
        records[0][header] = records[0].pop(name) if rng.random() < 0.7 else "a"
    return records


def outcome(encode, *arguments):
    unseen = Counter()
    try:
        batch = encode(*arguments, unseen)
    except CrossfieldError as error:
        return [str(error)]
    return batch and [*astuple(batch), sorted(unseen.items())]


@pytest.mark.parametrize(
    ("seed", "changes", "in_dict"),
    [(0, {}, True), (1, {"decimal": ","}, False), (2, {"time_format": "year first"}, True)],
)
def test_plain_rows_get_what_the_general_way_gives(encoder, seed, changes, in_dict, monkeypatch):
    monkeypatch.setattr(lookup.Lookup, "_takes_dict", lambda _: in_dict)
    encoder, rng, taken = replace(encoder, **changes), random.Random(seed), 0

    def cleaned(frame, unseen):
        return encoder.encode(encoder.clean(numbered(frame, "row", 1)), unseen)

    for _ in range(80):
        records = draw_records(rng)
        names = dict.fromkeys(name for record in records for name in record)
        frame = pl.DataFrame([from_objects(name, [record.get(name) for record in records]) for name in names])
        given = records
        if len(records) == 1 and 2**70 not in records[0].values() and rng.random() < 0.5:
            given = frame = pl.DataFrame(records, strict=False)
        quick = [found for found in (outcome(encoder.encode_plain, given), outcome(cleaned, frame)) if found]
        taken += len(quick) == 2
        with monkeypatch.context() as patch:
            patch.setattr(plain, "FEW", 0)
            patch.setattr(cells, "FEW", 0)
            expected = outcome(cleaned, frame)
        for found in quick:
            for ours, theirs in zip(found, expected, strict=True):
                assert_array_equal(ours, theirs, err_msg=str(records), strict=True)
    assert taken >= 4


def test_text_hashes_are_crc32_of_the_text_and_of_its_reverse():
    texts = ["skipped", "", "7", "7.0", ".0", "東京", "a text that is too long to be held inline", None]
    spelled = [(text or "").removesuffix(".0").encode() for text in texts[1:]]
    assert text_checksums(pl.Series(texts)[1:]).tolist() == list(map(zlib.crc32, spelled))
    assert text_hashes(pl.Series(texts)[1:]).tolist() == [zlib.crc32(b) << 32 | zlib.crc32(b[::-1]) for b in spelled]
    assert text_hashes(pl.Series([], dtype=pl.String)).tolist() == []


@pytest.mark.parametrize("top", [0, 50, 2**64 - 1])
def test_find_agrees_with_a_dict_however_the_values_are_spread(top):
    drawn = np.random.default_rng(0).integers(top, size=3000, dtype=np.uint64, endpoint=True)
    values = np.unique(drawn[: min(top // 2, 2000)])
    wanted = np.append(drawn, np.array([0, 2**64 - 1], np.uint64))
    places = {value: place for place, value in enumerate(values.tolist())}
    assert find(values, wanted).tolist() == [places.get(own, -1) for own in wanted.tolist()]
