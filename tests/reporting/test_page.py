import re
import shutil
from base64 import b64decode
from html import escape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from sklearn_ite import report

from .conftest import MARKUP_LABEL


def test_answers_precede_the_sections(campaign_report):
    answers = campaign_report.to_frame()
    assert answers.loc["For whom?", "verdict"] == "The effect varies."
    assert "is 'north'" in answers.loc["For whom?", "detail"]
    percent = int(answers.loc["What should we do?", "verdict"].split()[2].rstrip("%"))
    assert 44 < percent < 56
    offsets = [campaign_report.html.index(text) for text in (*answers.index, "<h2>")]
    assert offsets == sorted(offsets)


def test_page_lists_warnings_without_row_values(campaign_report):
    assert any(text.startswith("OutlierWarning") for text in campaign_report.warnings)
    assert "OutlierWarning" in campaign_report.html
    text = "".join(
        line for line in campaign_report.html.splitlines() if "base64" not in line
    )
    for row_value in "987.6", "777", "Customer-":
        assert row_value not in text


@pytest.mark.filterwarnings("error")
def test_labels_in_any_script_stay_text_and_raise_no_warning():
    rng, names = np.random.default_rng(0), ["年齢", "आय", "収入" * 40, "$a$\x08<b>"]
    X, t = pd.DataFrame(rng.normal(size=(50, 4)), columns=names), np.arange(50) % 2
    result = report(X, t, rng.normal(t), propensity=0.5, progress=False)
    labels = {
        text
        for svg in re.findall(r'base64,([^"]+)"', result.html)
        for text in ElementTree.fromstring(b64decode(svg)).itertext()
    }
    assert {"年齢", "आय", "収入" * 9, "$a$ <b>"} <= labels
    assert result.warnings == []


def test_repr_html_embeds_the_page(campaign_report):
    assert escape(campaign_report.html) in campaign_report._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_page_is_self_contained_escaped_and_responsive_in_a_browser(
    campaign_report, tmp_path
):
    path, requests = campaign_report.save(tmp_path / "study.html"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [
            path.as_uri()
        ]
        assert "<b>coupon</b>" in page.inner_text("h1")
        assert MARKUP_LABEL in page.inner_text("#answers")
        assert page.locator("b, i, script, [onerror]").count() == 0
        widths = page.eval_on_selector_all(
            "img", "images => images.map(image => image.naturalWidth)"
        )
        assert len(widths) == 6
        assert min(widths) > 0
        for media, width in ("screen", 1400), ("screen", 340), ("print", 680):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
