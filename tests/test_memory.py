"""The daemon's own bounds on its memory. Peaks are those of a real process."""

import io
import resource
import socket
import struct
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import zmq
from PIL import Image
from support import CASES, FAKES, REALS, ask, code, connect, fresh, lines, receive, run, saved, send, until

from edge_daemon import Client, config
from edge_daemon.client import archive
from edge_daemon.errors import BadImage, Busy, TooLarge
from edge_daemon.lab.timing.process import COMMAND, free_port

MB = 2**20


def peak(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def resized(data, at, layout, *size):
    """A small file whose header claims a large picture."""
    return data[:at] + struct.pack(layout, *size) + data[at + struct.calcsize(layout) :]


def test_a_picture_is_refused_by_what_its_format_costs(start):
    daemon, small = start(), Image.new("RGB", (64, 64), "teal")
    webp, progressive = saved(small, "WEBP"), saved(small, "JPEG", progressive=True)
    tiff = io.BytesIO()
    tifffile.imwrite(tiff, np.asarray(small), tile=(64, 64), compression="zlib")
    with tifffile.TiffFile(io.BytesIO(tiff.getvalue())) as parsed:
        for name in ("TileWidth", "TileLength"):
            tiff.getbuffer()[(at := parsed.pages[0].tags[name].valueoffset) : at + 2] = struct.pack("<H", 12_000)
    for file in (
        resized(webp, 26, "<HH", 9975, 9975),
        resized(progressive, progressive.index(b"\xff\xc2") + 5, ">HH", 9975, 9975),
        tiff.getvalue(),
    ):
        with pytest.raises(TooLarge, match="MB to decode"):
            daemon.client.classify(file)
    with pytest.raises(BadImage, match="more pixels than it declares"):
        daemon.client.classify(CASES / "understated.avif")
    assert peak(daemon) < 400
    assert daemon.client.classify(saved(small.resize((9975, 9975)), "JPEG"))["reason"] == "blank"
    assert daemon.client.classify(saved(small.resize((5900, 5900)), "WEBP", method=0))["reason"] == "blank"
    assert peak(daemon) < 800


def test_floods_are_refused_before_they_are_kept(start):
    daemon, large = start(), fresh() + bytes(45 * MB)
    before, sockets = peak(daemon), [connect(daemon.endpoint) for _ in range(32)]
    for number, each in enumerate(sockets):
        each.send_multipart([b"", b'{"op": "classify", "id": %d}' % number, large], copy=False)
    replies = [receive(each) for each in sockets]
    assert [reply["id"] for reply in replies] == list(range(32))
    assert set(map(code, replies)) == {None, "busy"}
    sockets[0].send_multipart([b"", b'{"op": "classify", "id": 7}', *[large] * 45], copy=False)
    assert (code(reply := receive(sockets[0])), reply["id"]) == ("too_large", 7)
    assert code(ask(sockets[0], {"op": "classify"}, *[b"x"] * 6000)) == "too_large"
    assert ask(sockets[0], {"op": "classify"}, fresh())["ok"]
    assert peak(daemon) < before + 300
    for each in sockets:
        each.close()


def test_a_flood_with_a_key_is_cut_off(folder, start):
    run("keys", "add", "door", "--out", key := folder / "door.key")
    daemon = start(endpoint=f"tcp://0.0.0.0:{(port := free_port())}")
    before, large = peak(daemon), bytes(20 * MB)
    with Client(f"tcp://127.0.0.1:{port}", key=key, timeout=60) as client:
        assert client.ping()["ok"]
        with client._connection(client._endpoints) as connection:
            connection._socket.send_multipart([b"", b'{"op": "classify"}', *[large] * 45], copy=False)
            until(lambda: "no room" in daemon.log.read_text())
    with Client(f"tcp://127.0.0.1:{port}", key=key) as client:
        assert client.classify(fresh() + large)["ok"]
    assert peak(daemon) < before + 400


def test_half_a_request_gives_its_room_back_when_its_client_goes(start):
    daemon = start()
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(str(config.socket_file(daemon.endpoint)))
        for byte in greeting + b'\x01\x00\x01\x12{"op": "classify"}\x02' + (40 * MB).to_bytes(8):
            raw.send(bytes([byte]))
        until(lambda: daemon.client.status()["queue"]["bytes"] > 40 * MB)
    until(lambda: daemon.client.status()["queue"]["bytes"] == 0)


def test_a_large_profile_passes_through_without_being_held(folder, start):
    daemon, padding = start(), bytes(10 * MB)
    before, files = peak(daemon), [path.read_bytes() + padding for path in REALS + FAKES]
    with connect(daemon.control) as control:
        assert ask(control, {"op": "import", "labels": ["real"] * 10 + ["a"] * 10}, *files)["ok"]
        send(control, {"op": "export"})
        assert control.recv_multipart()[2:] == files
    measured = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1)[2])"
    done = run("-c", measured, *COMMAND, "profile", "export", "default", folder / "all.zip", command=[sys.executable])
    assert int(done.out.split()[-1]) / 1024 < 150
    assert archive.import_profile(daemon.client, folder / "all.zip", "copy")["added"] == 20
    assert peak(daemon) < before + 180


def test_the_command_does_not_read_what_the_daemon_would_refuse(folder, start):
    daemon = start()
    with (folder / "backup.zip").open("wb") as file:
        file.truncate(240 * MB)
    (reply,) = lines(run("classify", "--json", folder / "backup.zip", status=2))
    assert (code(reply), daemon.client.status()["errors"]) == ("too_large", {})


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "PNG"])
def test_a_passing_shortage_is_not_remembered_as_the_files_fault(start, format):
    daemon, whole = start(workers=1), {"op": "classify", "faces": True}  # at its full size
    file, process = saved(Image.new("RGB", (5000, 5000), "teal"), format), psutil.Process(daemon.process.pid)
    daemon.client.classify(saved(Image.new("RGB", (64, 64)), format))
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + 8 * MB, resource.RLIM_INFINITY))
    with connect(daemon.endpoint, zmq.REQ) as query:
        assert code(ask(query, whole, file)) == Busy.code
        process.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert ask(query, whole, file)["ok"]


def test_the_bounds_follow_the_boards_memory(monkeypatch):
    monkeypatch.setattr(config.os, "sysconf", {"SC_PHYS_PAGES": 900 * 256, "SC_PAGE_SIZE": 4096}.get)
    assert (config.load().queue_mb, config.load().decode_mb) == (108, 297)
