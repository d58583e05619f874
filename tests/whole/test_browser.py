"""The MLflow UI and the report, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import ROLES, free_port, listening, mlflow_runs, run, started, table, wait_for

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on PATH")
NAMES = [f"{model}-table-seed{seed}" for model in ("ipnn", "opnn") for seed in (0, 1)]


@pytest.fixture(scope="module")
def page(log):
    run("crossfield", "train", "-m", *table(log, *ROLES), "model=ipnn,opnn", "seed=0,1", "fit.epochs=2", "out=runs")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=quiet)
        page, outside = browser.new_page(viewport={"width": 1500, "height": 1000}), []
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
        expect(page.get_by_text(ranked[0].data.tags["data_digest"][:6]).first).to_be_visible()
        for name in NAMES[::2]:
            page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").first.click(force=True)
        page.screenshot(path="runs.png")
        page.get_by_role("button", name="Compare").click()
        for text in ("Comparing 2 Runs", "test_auc", "model.product"):
            expect(page.get_by_text(text).first).to_be_attached(timeout=60_000)
        page.screenshot(path="compared.png")


def test_report_draws_its_charts(page):
    run("crossfield", "compare", "--out", "report")
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(Path("report/report.html").resolve().as_uri())
    expect(page.locator(".js-plotly-plot")).to_have_count(5, timeout=60_000)
    expect(page.get_by_text("Winner, by validation AUC")).to_be_visible()
    assert not errors
