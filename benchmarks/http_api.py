"""What HTTP adds to a query, and how the console takes a thousand images. The latter needs Chromium."""

import http.client
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from edge_daemon.daemon import host
from edge_daemon.lab.timing.bench import milliseconds
from edge_daemon.lab.timing.photos import CASES, photo, variants
from edge_daemon.lab.timing.process import COMMAND, Daemon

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


def over_http(connection, data):
    connection.request("POST", "/v1/classify", data, {"Authorization": "Bearer benchmark"})
    assert b'"ok":true' in connection.getresponse().read()


def gallery(folder, port):
    (files := folder / "files").mkdir()
    for number, data in zip(range(1000), variants(photo(*CASES["500 px JPEG"])), strict=False):
        (files / f"{number}.jpg").write_bytes(data)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{port}/#token=benchmark")
        page.wait_for_selector("#check-profile option", state="attached")
        started = time.perf_counter()
        page.set_input_files("#check-folder", files)
        page.wait_for_selector("button[value=all]:text('All 1000')", timeout=300_000)
        seconds, gaps = time.perf_counter() - started, page.evaluate(SCROLL)
        print(f"1,000 images: {seconds:.0f} s; a frame while scrolling: p50 {gaps[150]:.0f} ms, p95 {gaps[285]:.0f} ms")


with tempfile.TemporaryDirectory() as name, Daemon(Path(name), history_days=1) as daemon:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*COMMAND, "web", "--config", daemon.config, "--listen", str(port)]
    with subprocess.Popen(
        command, env=os.environ | {"EDGE_DAEMON_WEB_TOKEN": "benchmark"}, stdout=subprocess.PIPE
    ) as web:
        try:
            web.stdout.readline()
            connection = http.client.HTTPConnection("127.0.0.1", port)
            for case, count in (("256 px JPEG", 100), ("1024 px JPEG", 60), ("12 MP JPEG", 15)):
                fresh = variants(photo(*CASES[case]))
                added = milliseconds(lambda data: over_http(connection, data), list(itertools.islice(fresh, count)))
                plain = milliseconds(daemon.client.classify, list(itertools.islice(fresh, count)))
                print(f"{case}: {plain['p50']:.1f} ms by socket, {added['p50']:.1f} by HTTP")
            print(f"the web process holds {host.resident_bytes(web.pid) >> 20} MB")
            if shutil.which("chromium"):
                gallery(Path(name), port)
        finally:
            web.terminate()
