"""An MJPEG camera on loopback, for tests and benchmarks."""

import base64
import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


class Camera:
    """Plays `frames` round and round by the clock. With none, it hangs up."""

    def __init__(self, frames: Sequence[bytes], fps: float = 25, login: str = "") -> None:
        self.frames, self.fps, self.started = frames, fps, time.time()
        wanted, camera = login and f"Basic {base64.b64encode(login.encode()).decode()}", self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                admitted = self.headers.get("Authorization", "") == wanted
                self.send_response(200 if admitted else 401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                with suppress(OSError):
                    if admitted:
                        camera._send(self.wfile)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://{login and f'{login}@'}127.0.0.1:{self._server.server_port}/stream"

    def play(self, frames: Sequence[bytes]) -> None:
        self.frames, self.started = frames, time.time()

    def _send(self, out: Any) -> None:
        """Every frame, however slowly they are read: a reader that does not skip falls behind."""
        joined = time.time()
        for number in itertools.count():
            time.sleep(max(0, (due := joined + number / self.fps) - time.time()))
            if not (frames := self.frames):
                return
            jpeg = frames[max(0, int((due - self.started) * self.fps)) % len(frames)]
            out.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.play([])
        self._server.shutdown()
        self._server.server_close()
