"""The HTML report, in a real browser."""

import shutil

import pytest
from logs import SHOWN, hostile, process, report

webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium")


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--disable-dev-shm-usage")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome


def test_page(fake, browser):
    page = fake.folder / "page.html"
    page.write_text(report(fake, hostile() + process(2), "--format=html").stdout)
    browser.get(page.as_uri())

    def find(selector, within=browser):
        return within.find_elements("css selector", selector)

    assert (browser.title, find("script, link, img, iframe")) == ("cushadow report", [])
    odd, real = find("section.new")
    assert SHOWN in find("code.source", odd)[0].text and SHOWN in find("#unchecked td")[1].text
    assert any(code.text.endswith("# CULPRIT") for code in find("code.source", real))

    own, access = (find(f"rect.{role}", real)[0].rect for role in ("own", "access"))
    other = find("rect.other", real)[0].rect
    assert own["x"] + own["width"] <= other["x"] <= access["x"] < other["x"] + other["width"]

    folded = find("details li", real)[0]
    assert not folded.is_displayed()
    find("summary", real)[0].click()
    assert folded.is_displayed()

    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
