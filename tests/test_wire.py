"""The protocol, as a device with nothing but pyzmq meets it."""

import hashlib
import random
import sys

import pytest
import zmq
from support import (
    EXAMPLES,
    FAKES,
    REAL_QUERIES,
    REALS,
    ask,
    code,
    connect,
    fresh,
    photo,
    receive,
    run,
    saved,
    send,
    slow,
)


@pytest.fixture
def query(daemon):
    with connect(daemon.endpoint) as socket:
        yield socket


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER])
def test_classify_then_ask_by_id(daemon, kind):
    with connect(daemon.endpoint, kind) as socket:
        assert ask(socket, {"op": "ping"})["engine"] == "edge"
        first = ask(socket, {"op": "classify", "id": {"n": [1]}}, image := fresh())
        again = ask(socket, {"op": "classify", "image_id": hashlib.sha256(image).hexdigest()})
    assert first.pop("id") == {"n": [1]}
    assert not first["cached"]
    assert again == first | {"cached": True}
    assert (first["profile"], first["provenance"]) == ("built-in", {})
    assert sum(first["generators"].values()) == pytest.approx(1)


def test_an_enrolment_answers_at_once(daemon, query):
    header = {"op": "enroll", "profile": "door", "labels": ["real"] * 3 + ["a", "a", "b"], "replace": True}
    with connect(daemon.control, zmq.REQ) as control:
        assert ask(control, header, *(path.read_bytes() for path in REALS[:3] + FAKES[:3]))["ok"]
    reply = ask(query, {"op": "classify", "profile": "door"}, fresh())
    assert (reply["profile"], reply["revision"], set(reply["generators"])) == ("door", 1, {"a", "b"})


@pytest.mark.parametrize(
    ("header", "frames", "expected"),
    [
        ({"op": "dance"}, [], "bad_request"),
        ({"op": "classify"}, [], "bad_request"),
        ({"op": "classify", "path": "photo.jpg"}, [], "bad_request"),
        ({"op": "classify"}, [b"a", b"b"], "bad_request"),
        ({"op": "classify", "profile": 3}, [b"a"], "bad_request"),
        ({"op": "classify"}, [b"text"], "bad_image"),
        ({"op": "classify"}, [b""], "bad_image"),
        ({"op": "classify"}, [bytes(51 * 2**20)], "too_large"),
        ({"op": "classify", "image_id": "0" * 64}, [], "unknown_image"),
        ({"op": "classify", "profile": "nobody"}, [b"a"], "unknown_profile"),
        *(({"op": op}, [], "forbidden") for op in ("enroll", "remove", "rollback", "export", "purge", "reload")),
    ],
)
def test_an_error_echoes_the_id_and_is_no_verdict(query, header, frames, expected):
    reply = ask(query, header | {"id": 7}, *frames)
    assert (code(reply), reply["id"], set(reply)) == (expected, 7, {"ok", "id", "error"})


def test_a_failed_extraction_is_remembered_under_its_id(query):
    image_id = ask(query, {"op": "submit"}, b"no image")["image_id"]
    assert code(ask(query, {"op": "classify", "image_id": image_id})) == "bad_image"


def test_requests_for_one_image_share_an_extraction(daemon, query):
    before, image = daemon.client.status()["extractions"], slow()
    image_id = ask(query, {"op": "submit"}, image)["image_id"]
    for _ in range(5):
        send(query, {"op": "classify"}, image)
        send(query, {"op": "classify", "image_id": image_id})
    assert len({receive(query)["p_fake"] for _ in range(10)}) == 1
    assert daemon.client.status()["extractions"] == before + 1


def test_live_and_cached_queries_overtake_submitted_work(start):
    client = start(workers=1).client
    known = client.classify(fresh())["image_id"]
    submitted = [client.submit(slow()) for _ in range(100)]
    assert client.classify(image_id=known)["cached"]
    client.classify(fresh())
    client.classify(image_id=submitted[-1])
    assert client.status()["queue"]["requests"] > 10


def test_the_example_client(daemon):
    done = run(daemon.endpoint, REAL_QUERIES[0], command=[sys.executable, EXAMPLES / "client.py"])
    assert done.out.split()[0] == daemon.client.classify(REAL_QUERIES[0])["verdict"]


def test_ten_thousand_malformed_requests_and_mutated_images(start):
    daemon, rng, small = start(), random.Random(0), photo().resize((48, 40))
    seeds = [saved(small, format) for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")]
    seeds += [
        saved(small, "JPEG", progressive=True),
        saved(small.convert("I;16")),
        saved(small.convert("CMYK"), "JPEG"),
    ]
    ops = ["ping", "status", "submit", "classify", "enroll", "profiles", "remove", "rollback", "export", "explain"]
    keys = ["id", "image_id", "profile", "labels", "names", "raw", "faces", "examples", "replace", "dry_run", "op"]
    values = [None, True, -1, 2**70, 1e308, "", " ", "real", "\0", "\ud800", "x" * 300, [], ["real"], [[]], {}]
    values += [{"width": 1, "height": 1}, {"width": 10**6, "height": 10**6}, float("nan")]

    def mutated(data):
        data = bytearray(data)
        for _ in range(rng.choice([1, 2, 10])):
            at = rng.randrange(min(len(data), rng.choice([40, 200, 10**6])) + 1)
            data[at : at + rng.choice([1, 1, 1, 4, 10**6])] = rng.choice([rng.randbytes(1), b"\xff" * 4, b"\0"])
        return bytes(data)

    def request():
        if (kind := rng.random()) < 0.5:
            return {"op": "classify"}, mutated(rng.choice(seeds))
        if kind < 0.6:
            return (rng.choice([mutated(b'{"op": "classify", "image_id": "00", "id": [1]}'), b"[" * 5000, b"7"]),)
        header = {"op": rng.choice(ops)} | {rng.choice(keys): rng.choice(values) for _ in range(rng.randrange(3))}
        return header, *(mutated(rng.choice(seeds)) for _ in range(rng.choice([0, 0, 1, 1, 2])))

    codes = set()
    with connect(daemon.endpoint) as query, connect(daemon.control) as control:
        for socket in [query, query, control] * 3334:
            codes.add(code(ask(socket, *request())))
    assert {None, "bad_request", "bad_image", "too_large"} <= codes
    assert "internal" not in codes, daemon.log.read_text()[-3000:]
    assert daemon.client.classify(fresh())["ok"]
