"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from slatepace.backtest.report import TUNED_POLICY, write_findings
from slatepace.backtest.results import Results
from slatepace.files.policy import read_policy


def test_the_report_opens_offline_and_keeps_titles_as_text(findings, simulated, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    write_findings(findings, tmp_path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, fetched, complaints = browser.new_context(offline=True, bypass_csp=True).new_page(), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address := (tmp_path / "report.html").as_uri())
        assert (fetched, complaints, page.title()) == ([address], [], "Slatepace backtest")
        assert page.locator("script, img").count() == 0
        assert page.locator("body > :first-child").inner_text() == findings.results.answer
        assert page.locator("ol li").first.inner_text().startswith(simulated.hostile)
        cost = findings.results.prices[0]
        row = page.locator("table").first.locator("tr").nth(1).inner_text()
        assert row.startswith(cost.rule)
        assert f"{cost.item_hits_before} → {cost.item_hits_after}" in row
        charts = [chart.bounding_box() for chart in page.locator("figure > svg").all()]
        assert len(charts) == 5
        assert all(box["width"] > 300 and box["height"] > 150 for box in charts)
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_other_files_read_back(findings, tmp_path):
    write_findings(findings, tmp_path)
    assert read_policy(tmp_path / TUNED_POLICY) == findings.tuned_policy
    assert Results.model_validate_json((tmp_path / "results.json").read_bytes()) == findings.results
