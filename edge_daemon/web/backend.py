"""The web process's ways to the daemon."""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ..client.remote import Addresses, Client, Redialling
from ..config import Settings
from ..errors import BadImage, Busy, from_code
from ..imaging import containers
from ..protocol import Reply

T = TypeVar("T")

_CHILD_SECONDS = 300
_ASKING = 40  # requests that may be with the daemon at once


class Backend:
    def __init__(self, settings: Settings, config_file: Path | None, find: Callable[[], Addresses]) -> None:
        self.settings, self._config_file = settings, config_file
        self.daemon, self._child = Redialling(find, settings.key, timeout=20), asyncio.Lock()
        self._threads = ThreadPoolExecutor(_ASKING)

    async def ask(self, work: Callable[[Client], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.daemon.ask, work)

    async def clip(self, data: bytes, **options: Any) -> Reply | None:
        """None if the file is not a clip. It is kept in memory, under a name that a decoder can open."""
        if not containers.starts_a_video(data):
            return None
        with open(os.memfd_create("clip"), "wb") as file:
            file.write(data)
            file.flush()
            key, trust = (path and str(path) for path in (self.settings.key, self.settings.trust_list))
            job = {
                "path": f"/proc/self/fd/{file.fileno()}",
                "endpoint": self.daemon.addresses[0],
                "key": key,
                "trust": trust,
            }
            output = await self._run(["edge_daemon.web.clip"], json.dumps(job | options).encode(), file.fileno())
        if not output:
            raise BadImage("the video's decoder failed on it")
        if not (reply := dict(json.loads(output)))["ok"]:
            raise from_code(**reply["error"])
        return reply

    async def doctor(self) -> list[Reply]:
        flags = [
            "--state-dir",
            str(self.settings.state_dir),
            *(["--config", str(self._config_file)] if self._config_file else []),
        ]
        return list(json.loads(await self._run(["edge_daemon", "doctor", "--json", *flags], b"")))

    async def _run(self, module: list[str], given: bytes, *files: int) -> bytes:
        """One child at a time."""
        pipe = asyncio.subprocess.PIPE
        try:
            async with asyncio.timeout(_CHILD_SECONDS), self._child:
                command = [sys.executable, "-P", "-m", *module]
                child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, pass_fds=files)
                try:
                    return (await child.communicate(given))[0]
                finally:
                    if child.returncode is None:
                        child.kill()
        except TimeoutError:
            raise Busy(f"that took more than {_CHILD_SECONDS} s") from None
