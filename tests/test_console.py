"""The console, in a real browser. SCREENSHOTS=DIR keeps pictures of it."""

import csv
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import CASES, EXAMPLES, FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
expect.set_options(timeout=60_000)
NAME = "<img src=x onerror=alert(1)>.png"


@pytest.fixture
def visit(start, serve):
    """Opens the console at some width. A script's error, or a request to anywhere else, fails the test."""
    daemon, web, faults = start(history_days=1), serve(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])

        def opened(width=1200, signed_in=True):
            page = browser.new_page(viewport={"width": width, "height": 760})
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda sent: sent.url.startswith((web.url, "blob:", "data:")) or faults.append(sent.url))
            page.goto(web.url + (f"#token={web.token}" if signed_in else ""))
            return page

        opened.daemon, opened.web = daemon, web
        yield opened
        browser.close()
    assert faults == []


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder, f"{name}-{page.viewport_size['width']}.png"))


def check(page, files):
    expect(page.locator("#check-profile option")).not_to_have_count(0)
    page.set_input_files("#check-files", files)
    expect(page.get_by_role("button", name=f"All {len(files)}")).to_be_visible()
    expect(page.locator("#check-progress")).to_be_hidden()


@pytest.mark.parametrize("width", [1200, 375])
def test_check_correct_and_score_again(visit, folder, width):
    visit.daemon.client.enroll({"real": REALS, "sd-vae": FAKES})
    page = visit(width)
    assert "token" not in page.url
    check(page, [*REAL_QUERIES, *FAKE_QUERIES, *REALS[::4], *FAKES[1::4]])
    look(page, "check")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save as CSV").click()
    rows = list(csv.DictReader(Path(saved.value.path()).read_text("utf-8-sig").splitlines()))
    assert [row["verdict"] for row in rows] == page.locator("#gallery .verdict").all_inner_texts()
    assert [row["verdict"] for row in rows] == sorted(
        (row["verdict"] for row in rows), key=["fake", "unsure", "real"].index
    )

    page.locator("#gallery button", has_text="sd-vae-1.png").press("Enter")
    page.get_by_role("button", name="Show why").click()
    expect(page.locator("dialog img")).to_be_visible()
    page.get_by_role("button", name="It is real").click()
    look(page, "detail")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Teach 1 correction").click()
    expect(page.get_by_text("1 would go from").first).to_be_visible()
    look(page, "correct")
    assert visit.daemon.client.profiles()[0]["revision"] == 1
    extractions = visit.daemon.client.status()["extractions"]
    page.get_by_role("button", name="Enrol them").click()
    expect(page.locator("#gallery li", has_text="sd-vae-1.png").locator(".verdict")).to_have_text("real")
    assert visit.daemon.client.status()["extractions"] == extractions

    for name, ready in (("History", "#history-rows tr"), ("Board", "#findings .verdict"), ("Profiles", "article")):
        page.get_by_role("link", name=name).click()
        expect(page.locator(ready).first).to_be_visible()
        look(page, name.lower())


def test_names_stay_text_and_failures_are_explained(visit, folder):
    page = visit()
    (folder / "notes.jpg").write_text("no picture")
    check(
        page,
        [shutil.copy(CASES / "comfy-with-parameters.png", folder / NAME), folder / "notes.jpg", CASES / "vfr.webm"],
    )
    page.locator("#gallery button", has_text=NAME).click()
    expect(page.locator("dialog")).to_contain_text("made with ComfyUI")
    page.keyboard.press("Escape")
    page.locator("#gallery button", has_text="vfr.webm").click()
    expect(page.locator(".timeline button")).to_have_count(16)
    look(page, "clip")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Failed 1").click()
    page.locator("#gallery button").click()
    expect(page.locator("dialog")).to_contain_text("not a JPEG")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#history-rows")).to_contain_text(NAME)
    visit.daemon.stop()
    page.get_by_role("link", name="Profiles").click()
    expect(page.locator("#banner")).to_contain_text("The detector is not running")


def test_sign_in_teach_and_look_after_a_profile(visit):
    page = visit(signed_in=False)
    for token, message in (("wrong", "not known"), (run("web", "token", "add", "door").out, "device's token")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#banner")).to_contain_text(message)
    page.get_by_label("Token").fill(visit.web.token)
    page.keyboard.press("Enter")
    page.set_input_files("#check-folder", EXAMPLES / "query")
    expect(page.locator("#gallery li")).to_have_count(6)

    page.get_by_role("link", name="Profiles").click()
    page.set_input_files("#teach-real input", REALS[:3])
    dropped = page.evaluate_handle(
        "png => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(png)], 'a.png')); return d }",
        list(FAKES[0].read_bytes()),
    )
    page.dispatch_event("#teach-fake", "drop", {"dataTransfer": dropped})
    expect(page.locator("#teach-fake output")).to_have_text("1 file")
    page.get_by_role("button", name="See what would change").click()
    page.get_by_role("button", name="Enrol them").click()
    page.get_by_text("Examples: 1 fake, 3 real").click()
    page.get_by_role("button", name="Relabel a.png").click()
    page.get_by_label("Label", exact=True).fill("flux")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("1 flux, 3 real")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Remove a.png").click()
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(page.locator("dialog")).to_contain_text("1 flux, 3 real")
    page.keyboard.press("Escape")
    look(page, "examples")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Export").click()
    visit.daemon.client.remove("default")
    page.set_input_files("#import", saved.value.path())
    expect(page.locator("dialog")).to_contain_text("Imported")
    assert visit.daemon.client.profiles()[0]["labels"] == {"flux": 1, "real": 3}
