"""A web process on loopback, and plain HTTP to it."""

import http.client
import json
import os
import subprocess

from support import free_port

from edge_daemon.lab.timing.process import COMMAND


class Web:
    def __init__(self, *arguments, token="operator-of-the-test", host="127.0.0.1"):
        self.port, self.token = free_port(), token
        command = [*COMMAND, "web", "--listen", f"{host}:{self.port}", *map(str, arguments)]
        env = os.environ | ({"EDGE_DAEMON_WEB_TOKEN": token} if token else {})
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.process.stderr.read()
        self.url = f"http://127.0.0.1:{self.port}/"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        log = self.process.communicate(timeout=60)[1]
        assert not log, log

    def __call__(self, method, path, body=None, token=None, **headers):
        """The status, and the body: parsed, if it is JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        if isinstance(body, list):
            body, headers["Content-Type"] = form(body), "multipart/form-data; boundary=edge"
        connection.request(method, f"/v1/{path}", body, {"Authorization": f"Bearer {token or self.token}"} | headers)
        with connection.getresponse() as response:
            data = response.read()
        connection.close()
        return response.status, json.loads(data) if response.getheader("content-type") == "application/json" else data


def form(fields):
    opening = '--edge\r\nContent-Disposition: form-data; name="{}"; filename="{}"\r\n\r\n'
    parts = (opening.format(name, path.name).encode() + path.read_bytes() + b"\r\n" for name, path in fields)
    return b"".join(parts) + b"--edge--\r\n"
