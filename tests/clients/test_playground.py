"""Drives the playground in headless Chromium. Screenshots go to each test's tmp_path (see pytest's --basetemp)."""

import io
import json
import math
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image, ImageChops, ImageStat
from playwright.sync_api import expect, sync_playwright

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE, TARGET = (json.loads((EXAMPLES / f"{name}.json").read_text()) for name in ("astronaut", "hopper"))
# The target point that goes with each source point.
PARTNERS = [2, 9, 7, 10, 4, 0, 5, 8, 1, 6, 3]
KEY = "a-key-for-the-test"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# How to store an upright photo so that each EXIF orientation shows it upright again.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def server(start_server):
    return start_server()


@pytest.fixture(scope="module")
def locked_server(start_server):
    return start_server("--api-key", KEY, "--max-keypoints", "11", "--max-body-mib", "1")


@pytest.fixture
def new_page(browser):
    """A function that gives a blank page. A script error, or anything that the CSP blocks, fails the test."""
    pages, faults = [], []

    def make(**options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, **options})
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        pages.append(page)
        return page

    yield make
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def page(new_page, server):
    return visit(new_page(), server)


def visit(page, url):
    page.goto(url)
    expect_status(page, "11 matches")
    return page


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def marker(page, side, index):
    return page.locator(f"#{side} .point").nth(index)


def on_screen(page, side, point, size=(512, 512)):
    box = page.locator(f"#{side} canvas").bounding_box()
    return box["x"] + point[0] / size[0] * box["width"], box["y"] + point[1] / size[1] * box["height"]


def downloaded(page):
    with page.expect_download() as download:
        button(page, "Download JSON").click()
    return json.loads(download.value.path().read_text())


def partners(result):
    return [match["target"] for match in result["matches"]]


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def choose(page, side, name, data):
    with page.expect_file_chooser() as chooser:
        button(page.locator(f"#{side}"), "Choose photo").click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})


def drop(page, selector, *names):
    script = """files => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(script, [[name, list((EXAMPLES / name).read_bytes())] for name in names])
    page.dispatch_event(selector, "drop", {"dataTransfer": transfer})


def copied_call(page):
    button(page, "Copy curl").click()
    expect(page.locator("#curl-note")).to_contain_text("Copied.")
    pad = page.evaluate_handle("document.body.appendChild(document.createElement('textarea'))").as_element()
    pad.press("ControlOrMeta+V")
    return pad.input_value()


def run(command, folder, **variables):
    output = subprocess.check_output(["sh", "-c", command], cwd=folder, env=os.environ | variables, input=b"")
    return json.loads(output)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_opens_on_the_example_and_loads_nothing_from_elsewhere(new_page, server, tmp_path, scheme):
    page, urls = new_page(color_scheme=scheme), []
    page.on("request", lambda request: urls.append(request.url))
    visit(page, server)
    assert [url for url in urls if not url.startswith(f"{server}/")] == []
    marker(page, "source", 2).hover()
    page.screenshot(path=tmp_path / f"{scheme}.png", full_page=True)
    result = downloaded(page)
    assert (result["source"]["keypoints"], result["target"]["keypoints"]) == (SOURCE, TARGET)
    assert partners(result) == PARTNERS


def test_works_behind_a_path_prefix(new_page, server):
    def strip_prefix(route):
        if "/prefix/" in route.request.url:
            route.fallback(url=route.request.url.replace("/prefix/", "/"))
        else:
            route.abort()

    page = new_page()
    page.route("**/*", strip_prefix)
    visit(page, f"{server}/prefix/")
    expect(page.locator("#curl")).to_contain_text(f"'{server}/prefix/match'")


@pytest.mark.parametrize("allow_unmatched", [False, True])
def test_colours_and_tips_follow_the_answer(page, tmp_path, allow_unmatched):
    for point in [(30, 30), (480, 40)]:
        page.mouse.click(*on_screen(page, "source", point))
    page.mouse.click(*on_screen(page, "target", (256, 570), (512, 600)))
    page.get_by_role("switch").set_checked(allow_unmatched)
    result = downloaded(page)
    assert (len(result["matches"]) < 12) == allow_unmatched
    expect(page.locator("#links line")).to_have_count(len(result["matches"]))
    expect(page.locator(".point.unmatched")).to_have_count(13 + 12 - 2 * len(result["matches"]))

    def tip(side, index):
        marker(page, side, index).hover()
        return page.get_by_role("tooltip").inner_text()

    assert "No match" in tip("source", result["unmatched_source"][0])
    cells = {"source": result["matrix"], "target": list(zip(*result["matrix"], strict=True))}
    ranked = sorted(result["matches"], key=lambda match: match["confidence"])
    for match in [ranked[-1], ranked[0]]:
        entropies = []
        for side, other in [("source", "target"), ("target", "source")]:
            text, shares = tip(side, match[side]), cells[side][match[side]]
            runner_up = max((index for index in range(len(shares)) if index != match[other]), key=shares.__getitem__)
            assert f"{other} {match[other]}, confidence {match['confidence']:.1%}" in text
            assert f"Runner-up: {other} {runner_up}," in text
            entropies.append(float(re.search(r"Entropy (\S+)", text)[1]))
            style = marker(page, side, match[side]).get_attribute("style")
            assert f"hsl({round(130 * match['confidence'])} " in style
        assert sum(entropies) / 2 == pytest.approx(match["entropy"], abs=0.002)
    page.screenshot(path=tmp_path / "unmatched.png", full_page=True)


def test_points_are_added_dragged_and_deleted(page):
    page.mouse.click(*on_screen(page, "source", (400, 60)))
    marker(page, "source", 9).hover()
    page.mouse.down()
    page.mouse.move(*on_screen(page, "source", (-30, 300)), steps=3)
    page.mouse.up()
    marker(page, "source", 0).click(button="right")
    marker(page, "target", 3).press("Delete")
    marker(page, "target", 0).press("Shift+ArrowDown")
    result = downloaded(page)
    expected = [*SOURCE[1:9], [0, 300], SOURCE[10], [400, 60]]
    assert result["source"]["keypoints"] == [pytest.approx(point, abs=1.5) for point in expected]
    (x, y), *rest = result["target"]["keypoints"]
    assert x == TARGET[0][0] and 5 < y - TARGET[0][1] < 20
    assert rest == TARGET[1:3] + TARGET[4:]
    assert (len(result["matrix"]), len(result["matrix"][0])) == (11, 10)

    for _ in range(5):
        button(page, "Undo").click()
    expect(button(page, "Undo")).to_be_disabled()
    assert downloaded(page)["source"]["keypoints"] == SOURCE


def test_the_page_holds_still_during_a_drag(page):
    page.evaluate("scrollTo(0, 350)")
    before = page.locator("#source canvas").bounding_box()
    page.mouse.move(*on_screen(page, "source", SOURCE[9]))
    page.mouse.down()
    page.mouse.move(*on_screen(page, "source", (100, 400)))
    expect(page.locator("#links line")).to_have_count(0)
    assert page.locator("#source canvas").bounding_box() == before


def test_dropped_photos_replace_one_side_or_both(page):
    drop(page, "#target canvas", "astronaut.jpg")
    expect_status(page, "Click the target photo")
    expect(page.locator("#source .point")).to_have_count(11)
    drop(page, "h1", "hopper.jpg", "astronaut.jpg")
    expect_status(page, "Click the source photo")
    expect(page.locator(".name")).to_have_text(["512 × 600 · hopper.jpg", "512 × 512 · astronaut.jpg"])
    expect(button(page, "Download JSON")).to_be_disabled()
    for side in ["source", "target"]:
        button(page.locator(f"#{side}"), "Add point").press("Enter")
    expect_status(page, "1 match")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_rotated_photos_are_shown_and_matched_upright(page, tmp_path, kind):
    upright = Image.open(EXAMPLES / "hopper.jpg")
    for orientation in [2, 3, 4, 5, 7, 8, 6]:
        exif = Image.Exif()
        exif[0x112] = orientation
        name = f"orientation-{orientation}"
        choose(page, "target", name, encoded(upright.transpose(STORED_AS[orientation]), kind, exif=exif))
        expect(page.locator("#target .name")).to_contain_text(name)
        shown = Image.open(io.BytesIO(page.locator("#target canvas").screenshot())).convert("RGB")
        difference = ImageChops.difference(shown.resize((32, 32)), upright.resize((32, 32)))
        assert max(ImageStat.Stat(difference).mean) < 5, name

    for point in TARGET:
        page.mouse.click(*on_screen(page, "target", point, upright.size))
    result = downloaded(page)
    page.screenshot(path=tmp_path / "rotated.png")
    assert result["target"]["keypoints"] == [pytest.approx(point, abs=1.5) for point in TARGET]
    assert partners(result) == PARTNERS


def test_transfer_fills_the_target(page, tmp_path):
    # Larger than the page's preview, so that a mix-up of the two scales shows.
    large = Image.open(EXAMPLES / "astronaut.jpg").resize((2560, 2560))
    choose(page, "target", "large.jpg", data := encoded(large, "JPEG"))
    expect_status(page, "or transfer them")
    button(page, "Transfer points").click()
    expect_status(page, "Transferred 11 points")
    marker(page, "target", 10).hover()
    expect(page.get_by_role("tooltip")).to_contain_text("source 10, confidence")
    page.screenshot(path=tmp_path / "transfer.png", full_page=True)

    result = downloaded(page)
    positions = [point["position"] for point in result["keypoints"]]
    assert result["target"]["keypoints"] == [pytest.approx(position, abs=0.1) for position in positions]
    for index, point in enumerate(SOURCE):
        box = marker(page, "target", index).bounding_box()
        centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        found = [value / 5 for value in positions[index]]
        assert math.dist(centre, on_screen(page, "target", found)) < 2
        # PCK's tolerance: a tenth of the points' extent.
        assert math.dist(found, point) < 26.8
    (tmp_path / "large.jpg").write_bytes(data)
    assert run(copied_call(page), tmp_path)["keypoints"] == result["keypoints"]

    button(page, "Undo").click()
    expect(page.locator("#target .point")).to_have_count(0)


@pytest.mark.parametrize("name", ['it\'s "a" <b>;type=x,$(echo y)\\ é.jpg', "-"])
def test_file_names_stay_text_and_the_copied_call_runs(page, tmp_path, name):
    (tmp_path / name).write_bytes(data := (EXAMPLES / "hopper.jpg").read_bytes())
    choose(page, "target", name, data)
    expect(page.locator("#target .name")).to_have_text(f"512 × 600 · {name}")
    for point in TARGET[:3]:
        page.mouse.click(*on_screen(page, "target", point, (512, 600)))
    page.get_by_role("switch").check()
    result = downloaded(page)
    assert run(copied_call(page), tmp_path)["matrix"] == result["matrix"]


def test_copying_works_without_the_clipboard_api(page):
    page.evaluate("delete Navigator.prototype.clipboard")
    assert copied_call(page) == page.locator("#curl").text_content()


def test_an_answer_from_before_an_edit_is_dropped(page):
    held = []
    page.route("**/match", lambda route: held.append(route), times=1)
    with page.expect_request("**/match") as early:
        marker(page, "source", 10).press("Delete")
    expect(page.locator("#links line")).to_have_count(0)
    expect(button(page, "Download JSON")).to_be_disabled()
    marker(page, "source", 9).press("Delete")
    expect_status(page, "9 matches")
    held[0].continue_()
    if response := early.value.response():
        response.finished()
    assert len(downloaded(page)["matrix"]) == 9


def test_photos_that_cannot_be_used_are_explained(page):
    photo = Image.open(EXAMPLES / "hopper.jpg")
    for name, data, words in [
        ("a.tif", encoded(photo, "TIFF"), "is a TIFF, which the server reads but this browser cannot show"),
        ("b.heic", b"\0\0\0\x18ftypheic" + bytes(64), "is a HEIC photo"),
        ("<b>.jpg", b"some text", "is damaged, or is not a photo"),
    ]:
        choose(page, "target", name, data)
        expect_status(page, f"“{name}” {words}")
        expect(page.locator("#target .point")).to_have_count(11)

    choose(page, "target", "c.avif", encoded(photo, "AVIF"))
    expect_status(page, "Click the target photo")
    button(page.locator("#target"), "Add point").click()
    expect_status(page, "The target photo was refused: AVIF images are not read")


def test_server_failures_are_explained_and_retried(page):
    def answer_with(handler):
        page.unroute("**/match")
        page.route("**/match", handler)
        marker(page, "source", 0).press("ArrowLeft")

    error = {"error": {"code": "internal", "message": "<b>not markup</b>"}}
    for handler, words in [
        (lambda route: route.fulfill(status=500, json=error), "<b>not markup</b>"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "The server is not answering."),
        (lambda route: route.fulfill(status=503, json=error), "The server is starting or stopping."),
        (lambda route: route.abort(), "The server cannot be reached."),
    ]:
        answer_with(handler)
        expect_status(page, words)
    page.unroute("**/match")
    button(page, "Try again").click()
    expect_status(page, "11 matches")

    answer_with(lambda route: route.fulfill(status=429, json=error, headers={"Retry-After": "1"}))
    expect_status(page, "The server is busy. Trying again shortly.")
    page.unroute("**/match")
    expect_status(page, "11 matches")


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    button(page, "Use key").click()


def test_the_api_key_is_asked_for_and_kept_nowhere(new_page, locked_server, tmp_path):
    page, urls = new_page(), []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(locked_server)
    expect_status(page, "This server needs its API key")
    page.screenshot(path=tmp_path / "key.png")
    for wrong in ["wrong", "ключ"]:
        enter_key(page, wrong)
        expect_status(page, "did not accept that API key")
    enter_key(page, KEY)
    expect_status(page, "11 matches")

    command = copied_call(page)
    assert partners(run(command, tmp_path, EDSGM_API_KEY=KEY)) == PARTNERS
    storage = [page.context.storage_state(), page.evaluate("JSON.stringify(sessionStorage)")]
    assert KEY not in str([command, urls, page.url, page.content(), storage, downloaded(page)])


def test_the_servers_limits_are_explained(new_page, locked_server, tmp_path):
    page = new_page(color_scheme="dark", **PHONE)
    page.goto(locked_server)
    enter_key(page, KEY)
    expect_status(page, "11 matches")
    button(page.locator("#source"), "Add point").tap()
    expect_status(page, re.compile("The source photo was refused: .*--max-keypoints"))
    expect(page.get_by_role("status")).to_be_in_viewport()
    page.screenshot(path=tmp_path / "limit.png")
    choose(page, "target", "large.bmp", encoded(Image.new("RGB", (1000, 1000)), "BMP"))
    expect_status(page, "or transfer them")
    button(page, "Transfer points").tap()
    expect_status(page, "this server takes 1 MiB")


def test_a_narrow_touch_screen(new_page, server, tmp_path):
    page = visit(new_page(**PHONE), server)
    page.touchscreen.tap(*on_screen(page, "source", (400, 60)))
    expect(page.locator("#source .point")).to_have_count(12)

    # Playwright's own touchscreen can only tap. The steps are dated a second apart: a fling would swallow the next tap.
    touch, now = page.context.new_cdp_session(page), time.time()
    for age, kind, points in [(2, "touchStart", [(400, 60)]), (1, "touchMove", [(450, 200)]), (0, "touchEnd", [])]:
        fingers = [dict(zip("xy", on_screen(page, "source", point), strict=True)) for point in points]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers, "timestamp": now - age})
    expect_status(page, "Unmatched: 1 in the source")

    marker(page, "source", 9).tap()
    expect(page.get_by_role("tooltip")).to_contain_text("Runner-up")
    expect(page.get_by_role("tooltip")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    page.screenshot(path=tmp_path / "narrow.png", full_page=True)

    button(page.locator("#source"), "Delete point").tap()
    expected = [*SOURCE[:9], SOURCE[10], [450, 200]]
    assert downloaded(page)["source"]["keypoints"] == [pytest.approx(point, abs=3) for point in expected]
