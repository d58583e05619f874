"""The commands of docs/guide.md run, and do what it says."""

import sys

import polars as pl
from support import blocks, run

AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "A reader"), ("EMAIL", "reader@example.com"))
}


def test_from_a_log_to_a_promoted_model():
    (_, script), *steps = blocks("guide.md", "python", "sh")
    run(sys.executable, "-c", script)
    printed = run("bash", "-ec", "".join(code for _, code in steps), **AUTHOR)

    assert "Left out" not in printed
    assert "@champion is version 1; models:/crossfield@challenger is version 2" in printed
    assert "Promoted: models:/crossfield@champion is version 2" in printed
    scored, rated = pl.read_csv("scored.csv"), pl.read_csv("log/ratings.csv").filter(userId=15)["movieId"]
    assert scored.height == pl.read_csv("spring.csv").height and scored["click_probability"].is_between(0, 1).all()
    assert scored["predicted_rating"].is_between(0.5, 5).all() and scored["predicted_rating"].n_unique() > 100
    offered = {int(line.split(",")[1]) for line in printed.splitlines() if line.startswith("15,")}
    assert len(offered) == 5 and offered.isdisjoint(rated)
