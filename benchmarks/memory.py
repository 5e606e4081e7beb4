"""The daemon's peak memory, with four workers, under the largest things that clients can send."""

import io
import json
import tempfile
from pathlib import Path

import zmq
from PIL import Image

from edge_daemon.client import archive
from edge_daemon.lab.timing.photos import photo
from edge_daemon.lab.timing.process import Daemon

MB, SMALL = 2**20, photo("JPEG", 256, 256)


def flat(side, format, **options):
    Image.new("RGB", (side, side), "teal").save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def flood(daemon, clients):
    """Each client sends all of its messages at once. Returns the replies' codes."""
    sockets = [zmq.Context.instance().socket(zmq.DEALER) for _ in clients]
    for socket, messages in zip(sockets, clients, strict=True):
        socket.connect(daemon.endpoint)
        for frames in messages:
            socket.send_multipart([b"", b'{"op": "classify"}', *frames], copy=False)
    replies = [
        json.loads(s.recv_multipart()[1]) for s, messages in zip(sockets, clients, strict=True) for _ in messages
    ]
    return sorted({reply.get("error", {"code": "answered"})["code"] for reply in replies})


def whole_profile(daemon):
    images = [SMALL + bytes([n]) * 10 * MB for n in range(50)]
    daemon.client.request({"op": "import", "labels": ["real", "a"] * 25}, images)
    del images
    archive.export_profile(daemon.client, "default", daemon.state.parent / "all.zip")
    return [f"{len(daemon.client.request({'op': 'export'})['frames'])} examples"]


padded = SMALL + bytes(45 * MB)
largest = [flat(9975, "JPEG"), flat(5900, "WEBP", method=0), flat(8400, "PNG"), flat(9000, "JPEG", progressive=True)]
largest = [data + bytes(10 * MB) for data in largest]
refused = [flat(9975, "WEBP", method=0), flat(9975, "JPEG", progressive=True)]
CASES = {
    "99.5-megapixel WebP and progressive JPEG": lambda daemon: flood(daemon, [[[data] for data in refused]]),
    "one client, the largest of four formats at once": lambda daemon: flood(daemon, [[[data] for data in largest]]),
    "a 500 MB profile, imported and exported": whole_profile,
    "one request of 45 frames of 45 MB": lambda daemon: flood(daemon, [[[padded] * 45]]),
    "32 clients, 45 MB each": lambda daemon: flood(daemon, [[[padded]]] * 32),
    "those, beside the largest pictures": lambda daemon: flood(
        daemon, [[[data]] for data in largest] + [[[padded]]] * 32
    ),
}
for name, case in CASES.items():
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), workers=4) as daemon:
        outcome, serving = case(daemon), daemon.client.classify(SMALL)["ok"]
        peak = int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
        print(f"{name}: {peak} MB; {', '.join(outcome)}; still serving: {serving}", flush=True)
