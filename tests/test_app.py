import csv
import json
import os
import re
import shutil
import urllib.error
import urllib.request
import zipfile

import pytest
from browser import CHROMIUM, LAPTOP, QUIET, Tab
from conftest import COFFEE, COIN, COINS, IMAGES, ROOT
from playwright.sync_api import expect, sync_playwright
from transformers import pipeline

from modeling_pfrpn import PFRPNForObjectDetection, Source, SupportSet
from modeling_pfrpn.app.page import launch
from modeling_pfrpn.app.suggestions import Suggestions
from modeling_pfrpn.boxes.detections import LOWEST_SCORE
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.detection.pipeline import DetectorPipeline
from modeling_pfrpn.labelling.project.labels import Box
from modeling_pfrpn.labelling.project.project import Project
from modeling_pfrpn.training.adaptation import schedule as adaptation


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def models():
    return pipeline("few-shot-object-detection", device="cpu")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(IMAGES, tmp_path / "project")


@pytest.fixture
def serve(models):
    pages = []
    yield lambda folder=None: pages.append(launch(models, port=None, folder=folder)) or pages[-1]
    for page in pages:
        page.close()


@pytest.fixture
def visit(browser):
    tabs = []
    yield lambda page: tabs.append(Tab(browser.new_context(viewport=LAPTOP), page.local_url)) or tabs[-1]
    for tab in tabs:
        tab.page.context.close()
    assert [tab.errors for tab in tabs] == [[]] * len(tabs)


def saved(folder):
    records = [record.checked() for record in Source(folder).records()]
    return {
        os.path.basename(one.image): list(zip(one.labels, one.boxes.round().tolist(), strict=True)) for one in records
    }


def near(box):
    return pytest.approx(box, abs=1.1)


def test_from_one_box_to_labels_and_a_detector(serve, visit, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptation, "STEPS", 10)
    monkeypatch.setattr(adaptation, "COMPLETE_VIEWS", 8)
    monkeypatch.setattr(adaptation, "PARTIAL_VIEWS", 4)
    tab = visit(serve(folder))
    tab.open("coins.jpg")
    expect(tab("#boxes .proposed").first).to_be_visible()
    tab.answers.append("coin")
    tab.click(156, 51)
    tab.has(23, "suggested")
    tab.click(44, 55)
    tab.press("Escape")
    tab.click(100, 56, "right")
    tab.has(21, "suggested")
    expect(tab("#status")).to_have_text("Up to date")
    tab.page.screenshot(path=os.environ.get("PFRPN_SCREENSHOT", tmp_path / "page.png"))

    everything = json.loads(tab.download("coco", tmp_path, "all").read_text())
    coins = next(image["id"] for image in everything["images"] if image["file_name"] == "coins.jpg")
    scores = [entry["score"] for entry in everything["annotations"] if entry["image_id"] == coins]
    assert (len(everything["images"]), len(scores), scores.count(1)) == (4, 23, 2)
    tab.press("Control+z")
    tab.has(22, "suggested")
    tab.press("Enter")
    tab.shows("astronaut.jpg")
    expect(tab("#agreement")).to_contain_text("23 accepted, 0 corrected, 1 drawn")
    counts = tab.download("counts", tmp_path).read_text("utf-8-sig")
    assert list(csv.reader(counts.splitlines())) == [["image", "coin"], ["coins.jpg", "24"]]
    shutil.unpack_archive(tab.download("yolo", tmp_path), tmp_path / "yolo")
    assert saved(tmp_path / "yolo")["coins.jpg"] == [(name, near(box)) for name, box in saved(folder)["coins.jpg"]]
    (image,) = SupportSet.load(tab.download("support", tmp_path)).images
    assert image.complete and image.labels == ["coin"] * 24

    tab("#adapt").click()
    expect(tab("#model")).to_have_text("from your detector")
    expect(tab("#report")).to_contain_text("too few")
    with zipfile.ZipFile(tab.download("detector", tmp_path)) as archive:
        assert json.loads(archive.read("config.json"))["id2label"] == {"0": "coin"}
    tab("#upload").set_input_files(COINS)
    tab.shows("coins (2).jpg")
    tab.has(24, "suggested")


def test_boxes_are_edited_with_the_mouse_and_outlast_a_restart(serve, visit, folder):
    tab = visit(page := serve(folder))
    tab.open("coffee.jpg")
    tab.new_class("<b>cup</b>")
    tab.drag(100, 100, 200, 180, "Shift")
    tab.new_class("=spoon")
    tab.drag(400, 300, 300, 220, "Shift")
    tab.drag(150, 140, 160, 160)
    tab.drag(210, 200, 250, 210)
    tab.click(302, 222)
    tab.press("1")
    tab.has(2)
    assert saved(folder)["coffee.jpg"] == [
        ("<b>cup</b>", near([110, 120, 250, 210])),
        ("<b>cup</b>", near([300, 220, 400, 300])),
    ]
    tab.press("Control+z")
    expect(tab("#classes small").last).to_have_text(re.compile("^1 "))

    before = tab.at(500, 50)
    tab.page.mouse.move(*before)
    tab.page.mouse.wheel(0, -700)
    tab.page.wait_for_function("() => document.querySelector('#picture').getBoundingClientRect().width > 2000")
    assert tab.at(500, 50) == pytest.approx(before, abs=4)
    tab.drag(500, 50, 480, 60, "Space")
    assert tab.at(500, 50)[0] < before[0] - 50
    tab.drag(490, 45, 496, 52, "Shift")
    tab.has(3)
    assert saved(folder)["coffee.jpg"][2][1] == near([490, 45, 496, 52])
    tab.click(493, 48)
    tab.press("Delete")
    tab.answers.append("<b>cup</b>")
    tab("#classes button").last.click()
    expect(tab("#classes span")).to_have_text(["<b>cup</b>"])
    tab.page.reload()
    tab.shows("coffee.jpg")
    tab.has(2)
    tab.press("ArrowLeft")
    tab.shows("chelsea.jpg")
    tab("#remove").click()
    expect(tab("#images li")).to_have_count(3)

    page.close()
    again = visit(serve(folder))
    again.open("coffee.jpg")
    again.has(2)
    again.has(1, "rejected")
    expect(again("#images li")).to_have_count(3)
    assert all((folder / file.name).read_bytes() == file.read_bytes() for file in IMAGES.iterdir())


def test_a_tab_that_is_behind_is_told_and_overwrites_nothing(serve, visit, folder):
    first, second = visit(page := serve(folder)), visit(page)
    first.shows("astronaut.jpg")
    first.new_class("helmet")
    expect(second("#classes li")).to_have_count(1)
    second.page.mouse.move(*second.at(300, 300))
    second.page.keyboard.down("Shift")
    second.page.mouse.down()
    first.drag(10, 10, 90, 90, "Shift")
    first.has(1)
    second.page.mouse.move(*second.at(400, 400))
    second.page.mouse.up()
    expect(second("#message")).to_contain_text("changed elsewhere")
    second.has(1)
    assert saved(folder) == {"astronaut.jpg": [("helmet", near([10, 10, 90, 90]))]}


def test_visitors_stay_apart_and_keep_their_work(serve, visit):
    first, second = visit(page := serve()), visit(page)
    expect(first("#finished")).to_have_text("0 of 0 done")
    first("#upload").set_input_files([COFFEE, __file__])
    first.shows("coffee.jpg")
    expect(first("#message")).to_contain_text("test_app.py")
    first.new_class("cup")
    first.drag(170, 15, 412, 305, "Shift")
    first.has(1)
    for tab in (first, second):
        tab.page.reload()
    first.has(1)
    expect(second("#finished")).to_have_text("0 of 0 done")
    assert second.page.request.get(f"{page.local_url}api/image?name=coffee.jpg").status == 400


def test_only_the_project_is_served_and_only_to_the_page(serve, folder, tmp_path):
    shutil.copy(COINS, tmp_path / "private.jpg")
    (folder / "link.jpg").symlink_to(tmp_path / "private.jpg")
    page = serve(folder)

    def status(path, data=None, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(urllib.request.Request(page.local_url + path, data, headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    assert page.local_url.startswith("http://127.0.0.1:") and status("api/image?name=coins.jpg") == 200
    assert {status(f"api/image?name={name}") for name in ("../private.jpg", tmp_path / "private.jpg", "link.jpg")} == {
        400
    }
    assert status("api/image?name=coins.jpg", Host="elsewhere.example") == 421
    assert status("api/upload?name=new.jpg", COINS.read_bytes()) == 422 and not (folder / "new.jpg").exists()
    with pytest.raises(DataError, match="another run"):
        serve(folder)


@pytest.mark.parametrize("options", [{"preset": "fast"}, {"tile_size": 256}])
def test_suggestions_are_the_librarys_under_the_commands_options(folder, options):
    few_shot, project = pipeline("few-shot-object-detection", device="cpu", **options), Project(folder)
    coin = project.add_class("a", "coin")
    project.edit(
        "a", "coins.jpg", project.labels.images["coins.jpg"].revision, [Box((132, 28, 179, 74), coin)], (), False
    )
    suggestions = Suggestions(project, few_shot, lambda _: None)
    suggestions.chosen_threshold = LOWEST_SCORE

    def assert_suggests(results):
        suggestions.update("coins.jpg")
        expected = project.labels.images["coins.jpg"].open_questions([one | {"label": coin} for one in results])
        assert suggestions.shown("coins.jpg", project.labels)[0] == expected != []

    assert_suggests(few_shot(COINS, support=[COIN], threshold=LOWEST_SCORE))
    model = PFRPNForObjectDetection.from_pretrained(
        shutil.copytree(ROOT / "tests/stored/2/detector", project.detector_folder)
    )
    project.use_detector(dict.fromkeys(model.config.classes, coin))
    assert_suggests(DetectorPipeline(model, device="cpu", **options)(COINS, threshold=LOWEST_SCORE))


def test_a_small_example_gives_a_draft_before_the_pass_on_its_close_up(folder, monkeypatch):
    few_shot, project = pipeline("few-shot-object-detection", device="cpu"), Project(folder)
    few_shot.keep_features(8)
    suggestions, coin, passes, drafts = (
        Suggestions(project, few_shot, lambda _: None),
        project.add_class("a", "coin"),
        [],
        [],
    )
    one_pass = few_shot.proposer.one_pass
    monkeypatch.setattr(few_shot.proposer, "one_pass", lambda *given: passes.append(1) or one_pass(*given))
    revision = project.labels.images["coins.jpg"].revision
    project.edit("a", "coins.jpg", revision, [Box((132, 28, 179, 74), coin)], (), False)

    def note():
        assert suggestions.has_draft("coins.jpg") and suggestions.is_due("coins.jpg")
        drafts.append((len(passes), len(suggestions.shown("coins.jpg", project.labels)[0])))

    suggestions.update("coins.jpg", note)
    assert drafts == [(1, 23)] and len(passes) == 2
    assert not suggestions.has_draft("coins.jpg") and not suggestions.is_due("coins.jpg")
    suggestions.update("coffee.jpg", note)
    assert len(drafts) == 1
