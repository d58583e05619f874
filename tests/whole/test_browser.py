"""The MLflow UI and the report, in headless Chromium."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from support import ROLES, free_port, listening, make_log, mlflow_runs, prepare, run, started, table, train, wait_for

import crossfield
from crossfield.evaluation import report
from crossfield.experiment.champion import Finals
from crossfield.settings.run import Champion, Evaluation
from crossfield.system.workspace import Workspace

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on PATH")
NAMES = [f"{model}-table-seed{seed}" for model in ("ipnn", "opnn") for seed in (0, 1)]


@pytest.fixture(scope="module")
def page(log):
    run("crossfield", "train", "-m", *table(log, *ROLES), "model=ipnn,opnn", "seed=0,1", "fit.epochs=2", "out=runs")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=quiet)
        page, outside = browser.new_page(viewport={"width": 1366, "height": 768}), []
        page.route(
            lambda url: not url.startswith(("http://127.0.0.1", "file:")),
            lambda r: outside.append(r.request.url) or r.abort(),
        )
        yield page
        assert not outside


def test_runs_open_best_first_and_compare_side_by_side(page):
    assert sorted(r.info.run_name for r in mlflow_runs()) == NAMES and len(list(Path("runs").iterdir())) == 4
    port = free_port()
    with started("bash", "-c", f"crossfield ui --port {port} > address"):
        wait_for(lambda: listening(port) and Path("address").read_text())
        page.goto(Path("address").read_text())
        for name in NAMES:
            expect(page.get_by_role("link", name=name)).to_be_visible(timeout=90_000)
        ranked = sorted(mlflow_runs(), key=lambda run: -run.data.metrics["valid_auc"])
        expect(page.get_by_role("columnheader").filter(has_text="valid_auc").first).to_be_in_viewport(ratio=1)
        tops = [page.get_by_role("link", name=run.info.run_name).bounding_box()["y"] for run in ranked]
        assert tops == sorted(tops)
        for name in NAMES[::2]:
            page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").first.click(force=True)
        page.screenshot(path="runs.png")
        page.get_by_role("button", name="Compare").click()
        for text in ("Comparing 2 Runs", "test_auc", "model.product"):
            expect(page.get_by_text(text).first).to_be_attached(timeout=60_000)
        page.screenshot(path="compared.png")


LONG = "a_name_that_goes_on_and_on_without_any_space_to_break_at_" * 2
# Text that leaves its cell, its section or the window.
CUT_OFF = """() => [...document.querySelectorAll('section *:not(svg *)')].filter(element => {
    const box = element.getBoundingClientRect(), section = element.closest('section').getBoundingClientRect();
    const spills = element.matches('td, th, dd') && element.scrollWidth > element.clientWidth + 1;
    return box.width && (spills || box.left < section.left || box.right > Math.min(section.right, innerWidth));
}).map(element => element.outerHTML.slice(0, 120))"""


@pytest.fixture(scope="module")
def reports(page):
    """The pipeline's report and those of `compare`, with long names wherever a user can put one."""
    make_log().rename({"device": LONG}).with_columns(pl.col(LONG) + LONG).write_csv("long.csv")
    names = [f"{model}_{LONG}" for model in ("fm", "mf_als")]
    for model, name in zip(("fm", "mf_als"), names, strict=True):
        train("long.csv", f"model={model}", f"model.name={name}", f"out={name}/seed0", "experiment=long")
    options = Evaluation(resamples=200, k=5, ranking_pairs=10**6)
    finals = Finals(list(map(Path, names)), Workspace.find(), options, Champion())
    finals.explain(prepare(*table("long.csv", *ROLES)))
    finals.champion(None)
    Path("pipeline").mkdir()
    Path("pipeline/report.html").write_text(report.page(finals.board, LONG, "0123456789"), "utf-8")
    folders = [f"{name}/seed0" for name in names]
    outside = pl.DataFrame({"row_id": range(3600, 4000), "click_probability": 0.5})
    crossfield.compare(folders, scores={LONG: outside}, baseline=LONG, out="outside")
    crossfield.compare(folders, rows=pl.read_csv("long.csv", infer_schema=False).tail(400), out="rows")
    crossfield.compare(folders, rows=pl.read_csv("long.csv", infer_schema=False).tail(8), out="few")
    return {name: Path(name, "report.html").resolve() for name in ("pipeline", "outside", "rows", "few")}


@pytest.mark.parametrize("width", [390, 900, 1366])
def test_nothing_in_a_report_is_cut_off(page, reports, width):
    page.set_viewport_size({"width": width, "height": 768})
    for name, path in reports.items():
        page.goto(path.as_uri())
        page.screenshot(path=f"{name}-{width}.png", full_page=True)
        assert page.evaluate(CUT_OFF) == [], name
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_summary_says_what_to_ship_and_on_what_data(page, reports):
    page.goto(reports["pipeline"].as_uri())
    for text in ("Ship ", "lead over", "Higher is better", "“click” is 1", "3,200 rows", "01234567", "build/champion"):
        expect(page.locator("#summary")).to_contain_text(text)
    for section in ("fields", "segments", "time"):
        expect(page.locator(f"#{section}")).to_be_visible()
    assert reports["pipeline"].stat().st_size < 100_000


def test_too_few_rows_make_no_winner(page, reports):
    page.goto(reports["few"].as_uri())
    expect(page.locator("h1")).to_contain_text("Too little to tell")
    expect(page.locator(".winner, strong")).to_have_count(0)
    assert not any(words in page.inner_text("main") for words in ("clearly", "Better than", "nan", "inf "))
