"""How the console takes a thousand images, and what the web process then holds. Needs Chromium."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from edge_daemon.daemon import host
from edge_daemon.lab.timing.photos import CASES, photo, variants
from edge_daemon.lab.timing.process import Daemon, Web

SCROLL = """async () => {
  const gaps = [];
  for (let last = performance.now(), n = 0; n < 300; n++) {
    scrollBy(0, 40);
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps.sort((a, b) => a - b);
}"""


def gallery(folder, web):
    (files := folder / "files").mkdir()
    for number, data in zip(range(1000), variants(photo(*CASES["500 px JPEG"])), strict=False):
        (files / f"{number}.jpg").write_bytes(data)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{web.url}#token={web.token}")
        page.wait_for_selector("#check-profile option", state="attached")
        started = time.perf_counter()
        page.set_input_files("#check-folder", files)
        page.wait_for_selector("button[value=all]:text('All 1000')", timeout=300_000)
        seconds, gaps = time.perf_counter() - started, page.evaluate(SCROLL)
        print(f"1,000 images: {seconds:.0f} s; a frame while scrolling: p50 {gaps[150]:.0f} ms, p95 {gaps[285]:.0f} ms")


with (
    tempfile.TemporaryDirectory() as name,
    Daemon(Path(name), history_days=1) as daemon,
    Web("--config", daemon.config) as web,
):
    gallery(Path(name), web)
    print(f"the web process holds {host.resident_bytes(web.process.pid) >> 20} MB")
