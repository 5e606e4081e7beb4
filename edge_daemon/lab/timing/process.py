"""A throwaway daemon in a process of its own."""

import json
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from ...client.remote import Client
from ...errors import NotReady, Unreachable, from_code

COMMAND = (sys.executable, "-m", "edge_daemon")


class Daemon:
    """Keeps its state, sockets, config file and log in `folder`. Ready when the constructor returns."""

    def __init__(
        self, folder: Path, env: Mapping[str, str] | None = None, command: Sequence[str] = COMMAND, **settings: object
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.config, self.log, self.state = folder / "config.yaml", folder / "log", folder / "state"
        self.settings = {
            "state_dir": self.state,
            "endpoint": f"ipc://{folder}/query",
            "control": f"ipc://{folder}/control",
        } | settings
        self.endpoint, self.control = str(self.settings["endpoint"]), str(self.settings["control"])
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("EDGE_DAEMON_")} | dict(
            env or {}
        )
        self._command = [*command, "serve", "--config", str(self.config)]
        self.configure()
        self.client = Client(self.endpoint, self.control, timeout=300)
        self.start()

    def configure(self, **changes: object) -> None:
        self.settings |= changes
        self.config.write_text(
            "".join(f"{name}: {value}\n" for name, value in self.settings.items() if value is not None)
        )

    def start(self) -> None:
        started = time.perf_counter()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self.env)
        with Client(control=self.control, timeout=300, connect_timeout=0.2) as probe:
            while self.process.poll() is None:
                try:
                    probe.ping()
                    self.start_seconds = time.perf_counter() - started
                    return
                except Unreachable:
                    continue
        raise NotReady(f"the daemon did not start: {self.log.read_text(errors='replace')[-1000:]}")

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.stop()


class Watcher:
    """A running `edge-daemon watch`, and all that it has printed."""

    def __init__(self, *arguments: object) -> None:
        command = [*COMMAND, "watch", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.printed: list[str] = []
        self._unread: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            self.printed.append(line)
            self._unread.put(line)

    def next(self, **fields: object) -> dict[str, Any]:
        """The next event that has these fields."""
        while True:
            line = self._unread.get(timeout=60)
            if line.startswith("{") and (event := dict(json.loads(line))).items() >= fields.items():
                return event

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(30)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Web:
    """A running `edge-daemon web` on a free port. Ready when the constructor returns."""

    def __init__(self, *arguments: object, token: str | None = "an-operator", host: str = "127.0.0.1") -> None:
        self.port, self.token = free_port(), token
        command = [*COMMAND, "web", "--listen", f"{host}:{self.port}", *map(str, arguments)]
        env = os.environ | ({"EDGE_DAEMON_WEB_TOKEN": token} if token else {})
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.greeting = self.process.stdout and self.process.stdout.readline()
        if not self.greeting:
            raise NotReady(f"the web process did not start: {self.process.communicate()[1][-1000:]}")
        self.url, self._connection = f"http://127.0.0.1:{self.port}/", HTTPConnection("127.0.0.1", self.port)

    def classify(self, data: bytes) -> None:
        """Over a connection that is kept open, and made again if it was closed for being idle."""
        if self._connection.sock and select.select([self._connection.sock], [], [], 0)[0]:
            self._connection.close()
        self._connection.request("POST", "/v1/classify", data, {"Authorization": f"Bearer {self.token}"})
        if not (reply := json.load(self._connection.getresponse()))["ok"]:
            raise from_code(**reply["error"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self.process.terminate()
        self.log = self.process.communicate(timeout=60)[1]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
