"""Images of our own making, and the plainest ways to reach the product."""

import io
import itertools
import json
import subprocess
import time
from functools import cache
from pathlib import Path

import numpy as np
import zmq
from PIL import Image
from skimage import data

from edge_daemon.lab.timing.photos import photo as sized_photo
from edge_daemon.lab.timing.process import COMMAND

ROOT = Path(__file__).parents[1]
EXAMPLES, CASES = ROOT / "examples", ROOT / "tests/cases"
REALS, FAKES = (sorted((EXAMPLES / "enroll" / label).iterdir()) for label in ("real", "sd-vae"))
REAL_QUERIES, FAKE_QUERIES = (sorted((EXAMPLES / "query").glob(f"{label}-*")) for label in ("real", "sd-vae"))
SUPPORT = {"real": REALS, "sd-vae": FAKES}

_serial = itertools.count()


def photo(name="astronaut"):
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


@cache
def _jpeg(side):
    return sized_photo("JPEG", side, side)


def fresh(side=256):
    """A JPEG under an id that no cache has seen."""
    return _jpeg(side) + next(_serial).to_bytes(8)


def slow():
    """A file of a few kilobytes that keeps a worker busy for tens of milliseconds."""
    return _blank() + next(_serial).to_bytes(8)


@cache
def _blank():
    return saved(Image.new("RGB", (1900, 1900), "teal"))


def run(*arguments, status=0, command=COMMAND, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, timeout=600, **options)
    done.out, done.err = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.err + done.out
    assert "Traceback" not in done.err
    assert "error: internal" not in done.err
    return done


def lines(done):
    return [json.loads(line) for line in done.out.splitlines()]


def connect(address, kind=zmq.DEALER, **options):
    socket = zmq.Context.instance().socket(kind)
    for name, value in ({"linger": 0, "rcvtimeo": 60_000} | options).items():
        setattr(socket, name, value)
    socket.connect(address)
    return socket


def send(socket, header, *frames):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    socket.send_multipart([b""] * (socket.type == zmq.DEALER) + [text, *frames])


def receive(socket):
    return json.loads(socket.recv_multipart()[socket.type == zmq.DEALER])


def ask(socket, header, *frames):
    send(socket, header, *frames)
    return receive(socket)


def code(reply):
    return None if reply["ok"] else reply["error"]["code"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return outcome
