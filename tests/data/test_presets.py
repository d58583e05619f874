"""Small files of our own in each published format."""

import gzip

import numpy as np
import polars as pl
import pytest
from support import make_log, prepare

import crossfield
from crossfield.serving.batch import predict_file

LOG = make_log(2000, users=20)
RATINGS = LOG.select("user", "item", "rating", "time").rows()
USERS, ITEMS, CLICKS = sorted(set(LOG["user"])), sorted(set(LOG["item"])), LOG["click"].to_list()


def lines(rows, separator, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def criteo():
    rng = np.random.default_rng(0)
    numbers = lambda: rng.choice(["", "-1", "0", "3", "250"], 13).tolist()  # noqa: E731
    tokens = lambda: rng.choice(["", "00012345", "1e100000", "a73ee510"], 26).tolist()  # noqa: E731
    return {"day_0.gz": lines([[click, *numbers(), *tokens()] for click in CLICKS], "\t")}


def avazu():
    header = "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id,app_domain,app_category,device_id,"
    header += "device_ip,device_model,device_type,device_conn_type,C14,C15,C16,C17,C18,C19,C20,C21\n"
    rows = [[10**19 + n, click, 14102100 + n // 100, *[n % 7] * 21] for n, click in enumerate(CLICKS)]
    return {"a": header + lines(rows[:1500], ","), "b": lines(rows[1500:], ",")}


FILES = {
    "criteo": criteo(),
    "avazu": avazu(),
    "frappe": {
        "x.libfm": lines(
            [[2 * c - 1, *(f"{10 * f + n % 3}:1" for f in range(10))] for n, c in enumerate(CLICKS)], " ", "\r\n"
        )
    },
    "ipinyou": {
        "train.fm.txt": lines([[c, f"{n % 2}:1", f"{2 + n % 3}:1"] for n, c in enumerate(CLICKS)], " "),
        "featindex.fm.txt": "weekday:other\t0\nweekday:2\t1\nslotprice:0\t2\nslotprice:1-10\t3\nslotprice:101+\t4\n",
    },
    "movielens": {
        "ratings.csv": "userId,movieId,rating,timestamp\n" + lines(RATINGS, ","),
        "movies.csv": "movieId,title,genres\n" + lines([[i, '"Film, The (1995)"', "Comedy|Drama"] for i in ITEMS], ","),
    },
    "movielens_10m": {
        "ratings.dat": lines(RATINGS, "::"),
        "movies.dat": lines([[i, "A: B", "War"] for i in ITEMS], "::"),
    },
    "movielens_1m": {
        "ratings.dat": lines(RATINGS, "::"),
        "movies.dat": lines([[i, "Caf\xe9: a film (1995)", "Comedy|Drama"] for i in ITEMS], "::"),
        "users.dat": lines([[u, "F", 25, 10, "02139"] for u in USERS], "::"),
    },
    "movielens_100k": {
        "u.data": lines(RATINGS, "\t"),
        "u.user": lines([[u, 24, "M", "writer", "T8H1N"] for u in USERS], "|"),
        "u.item": lines([[i, '"Caf\xe9', "01-Jan-1995", "", "", *[0] * 19] for i in ITEMS], "|"),
    },
}
FIELDS = {"criteo": 39, "avazu": 23, "frappe": 10, "ipinyou": 2, "movielens_1m": 7, "movielens_100k": 26}


def write(preset, folder):
    for name, text in FILES[preset].items():
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode("latin-1"))
    return folder / "train.fm.txt" if preset == "ipinyou" else folder


@pytest.mark.parametrize("preset", FILES)
def test_counts_are_the_files(preset, tmp_path):
    summary = prepare(f"data={preset}", f"data.path={write(preset, tmp_path)}").summary
    positives = (LOG["rating"] >= 4).sum() if preset.startswith("movielens") else sum(CLICKS)
    assert [sum(part[key] for part in summary["parts"].values()) for key in ("rows", "positives")] == [2000, positives]
    assert len(summary["fields"]) == FIELDS.get(preset, 3)


def test_criteo_rows_without_their_label_are_predicted(tmp_path):
    model = crossfield.train("data=criteo", f"data.path={write('criteo', tmp_path)}", "model=lr", "fit.epochs=1").model
    (tmp_path / "test.txt").write_text("".join(line[2:] for line in FILES["criteo"]["day_0.gz"].splitlines(True)))
    for name in ("test.txt", "day_0.gz"):
        predict_file(model, str(tmp_path / name), tmp_path / f"{name}.parquet")
    assert pl.read_parquet(tmp_path / "test.txt.parquet").equals(
        pl.read_parquet(tmp_path / "day_0.gz.parquet").drop("label")
    )
