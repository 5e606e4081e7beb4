"""A throwaway daemon in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ...client.remote import Client
from ...errors import NotReady, Unreachable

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
