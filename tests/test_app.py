import json
import os
import shutil

import pytest
from conftest import COFFEE, COINS
from playwright.sync_api import expect, sync_playwright

from modeling_pfrpn import SupportSet
from modeling_pfrpn.app.page import launch

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_two_visitors_label_apart(detector, tmp_path):
    app = launch(detector, port=None)
    expect.set_options(timeout=90_000)
    outside = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)

        def visit(images, where, name):
            page = browser.new_context(viewport={"width": 1280, "height": 920}).new_page()
            page.route(
                lambda url: not url.startswith(app.local_url),
                lambda route: (outside.append(route.request.url), route.abort()),
            )
            page.goto(app.local_url)
            page.locator("#images input[type=file]").set_input_files(images)
            image = page.locator("#proposals img")
            expect(image).to_be_visible()
            page.wait_for_function("document.querySelector('#proposals img').naturalWidth > 0")
            before, size = image.get_attribute("src"), image.bounding_box()
            image.click(position={"x": where[0] * size["width"], "y": where[1] * size["height"]})
            expect(image).not_to_have_attribute("src", before)
            page.get_by_label("Name of the selected box").fill(name)
            page.get_by_role("button", name="Add example").click()
            expect(page.get_by_label("Examples", exact=True)).to_have_value(f"{name} (1)")
            return page

        first = visit([COINS, COFFEE], (0.41, 0.42), "coin")
        visit([COFFEE], (0.4, 0.5), "<b>cup</b>")
        expect(first.locator("#detections")).to_contain_text("coffee.jpg: 0 found")
        for link in first.locator("#downloads a[download]").all():
            with first.expect_download() as download:
                link.click()
            download.value.save_as(tmp_path / download.value.suggested_filename)
        first.screenshot(path=os.environ.get("PFRPN_SCREENSHOT", tmp_path / "page.png"), full_page=True)
    app.close()
    assert app.local_url.startswith("http://127.0.0.1:") and not app.analytics_enabled and outside == []
    assert SupportSet.load(tmp_path / "support.safetensors").labels == ["coin"]
    assert 22 <= len(json.loads((tmp_path / "detections.json").read_text())["annotations"]) <= 25
