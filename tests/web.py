"""A web process on loopback, and plain HTTP to it."""

import http.client
import json

from edge_daemon.lab.timing import process


class Web(process.Web):
    def __exit__(self, *_):
        super().__exit__()
        assert not self.log, self.log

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
