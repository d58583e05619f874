"""Each split against a plain Python reading of its rule."""

import polars as pl
import pytest
import support

from crossfield.errors import CrossfieldError

ROWS = support.make_log(1000, users=30).sample(fraction=1, shuffle=True, seed=0)
ROWS = ROWS.with_columns(time=pl.col("time") // 10**6 * 10**6, rating=pl.int_range(pl.len()))  # ties; rows by number
BY_TIME = sorted(ROWS.select("rating", "user", "time").rows(), key=lambda row: row[2])


def parts(*overrides):
    ROWS.write_csv("log.csv")
    dataset = support.prepare(*support.table("log.csv", *support.ROLES, *overrides))
    return [set(part["rating"].astype(int).tolist()) for part in (dataset.train, dataset.valid, dataset.test)]


def test_global_time_is_the_default_and_cuts_at_the_nearest_change_of_moment():
    numbers = [row[0] for row in BY_TIME]
    changes = [n for n in range(1, 1000) if BY_TIME[n][2] != BY_TIME[n - 1][2]]
    test = min(changes, key=lambda n: abs(n - 900))
    valid = min(changes, key=lambda n: abs(n - (test - 100)))
    assert parts() == [set(numbers[:valid]), set(numbers[valid:test]), set(numbers[test:])]


def test_cut_off_dates():
    found = parts("data.split.valid_from=2021-03-01", "data.split.test_from=2021-05-01")
    spans = [(0, 1_614_556_800), (1_614_556_800, 1_619_827_200), (1_619_827_200, 2**40)]
    assert found == [{number for number, _, time in BY_TIME if low <= time < high} for low, high in spans]


@pytest.mark.parametrize(("by", "held_out"), [("user_time", lambda rows: rows // 10), ("last_n", lambda _: 2)])
def test_per_user(by, held_out):
    expected = [set(), set(), set()]
    for user in set(ROWS["user"]):
        own = [row[0] for row in BY_TIME if row[1] == user]
        n = held_out(len(own))
        for part, numbers in zip(expected, (own[: -2 * n], own[-2 * n : -n], own[-n:]), strict=True):
            part.update(numbers)
    assert parts(f"data.split.by={by}", "data.split.n=2") == expected


def test_random():
    first, second = (parts("data.split.by=random", "data.split.test=0.2", f"data.split.seed={seed}") for seed in (0, 1))
    assert list(map(len, first)) == [700, 100, 200] and len(set.union(*first)) == 1000 and first != second


def test_valid_is_cut_from_a_given_train():
    ROWS[:700].write_csv("a.csv")
    ROWS[700:].write_csv("b.csv")
    train, valid, test = parts("data.path=null", "data.train=a.csv", "data.test=b.csv")
    assert 50 < len(valid) < 90 and train | valid == set(range(700)) and test == set(range(700, 1000))


def test_an_empty_part_is_refused():
    with pytest.raises(CrossfieldError, match="no test rows"):
        parts("data.split.test_from=2030-01-01")
