"""The HTTP API, over real sockets."""

import base64
import csv
import http.client
import io
import json
import re
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import CASES, FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, fresh, lines, run, until
from web import form

MB = 2**20
EXAMPLES = [*(("real", path) for path in REALS[:3]), *(("Générateur", path) for path in FAKES[:3])]


def peak(web):
    return int(Path(f"/proc/{web.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def test_a_file_gets_the_sockets_reply_and_an_error_its_status(folder, start, serve):
    daemon, web = start(), serve()
    expected = [daemon.client.classify(REAL_QUERIES[0]) for _ in range(2)][1]
    assert web("POST", "classify", REAL_QUERIES[0].read_bytes()) == (200, expected)
    assert web("POST", "classify", [("image", REAL_QUERIES[0])]) == (200, expected)
    assert web("POST", "classify", iter([REAL_QUERIES[0].read_bytes()])) == (200, expected)
    assert web("POST", f"classify?image_id={expected['image_id']}") == (200, expected)
    assert len(web("POST", "classify?frames=3", (CASES / "vfr.mp4").read_bytes())[1]["timeline"]) == 3
    assert web("POST", "classify?boxes=[[0,0,99,99]]", fresh())[1]["faces"][0]["box"] == [0, 0, 99, 99]
    for status, code, *request in (
        (400, "bad_request", "POST", "classify"),
        (400, "bad_request", "POST", "classify?profil=door", fresh()),
        (400, "bad_request", "POST", "classify?faces=perhaps", fresh()),
        (400, "bad_request", "POST", "classify", [("photo", REALS[0])]),
        (400, "bad_request", "GET", "classify"),
        (404, "unknown_profile", "POST", "classify?profile=nobody", fresh()),
        (404, "unknown_path", "GET", "nothing"),
        (413, "too_large", "POST", "classify", bytes(51 * MB)),
        (413, "too_large", "POST", "classify", iter([bytes(MB)] * 51)),
        (422, "bad_image", "POST", "classify", b"text"),
        (422, "bad_image", "POST", "classify", (CASES / "vfr.mp4").read_bytes()[:9000]),
    ):
        found, reply = web(*request)
        assert (found, reply["error"]["code"], reply["ok"]) == (status, code, False)
    cut = {"Content-Type": "multipart/form-data; boundary=edge"}
    assert web("POST", "classify", form([("image", REALS[0])])[:-500], **cut)[0] == 400
    daemon.stop()
    assert web("GET", "status")[0] == 503
    daemon.start()
    assert web("GET", "status")[0] == 200


def test_every_operation_needs_a_token_and_a_device_may_only_ask(folder, start, serve):
    start()
    web = serve(token=None)
    web.token = re.search(r"#token=(\w+)", web.greeting)[1]
    device = run("web", "token", "add", "door").out.strip()
    paths, open_to_devices = web("GET", "openapi.json")[1]["paths"], set()
    for path, (method, *_) in paths.items():
        assert web(method.upper(), path[4:], token="wrong")[0] == 401
        if web(method.upper(), path[4:], token=device)[0] != 403:
            open_to_devices.add(path[4:])
    assert open_to_devices == {"classify", "status", "token", "openapi.json"}
    stored = (folder / "state/tokens.json").read_text()
    assert device not in stored
    assert web.token not in stored
    run("web", "token", "revoke", "door")
    assert web("GET", "status", token=device)[0] == 401
    assert "token=" not in serve(token=None).greeting


def test_the_description_resolves_and_matches_a_reply(start, serve):
    start()
    web = serve()
    description, reply = web("GET", "openapi.json")[1], web("POST", "classify", fresh())[1]
    schemas = description["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(description))) <= schemas.keys()
    assert schemas["Answer"]["properties"].keys() == reply.keys() - {"ok"}


def test_an_operator_teaches_and_looks_after_a_profile(folder, start, serve):
    start()
    web, door = serve(), "profile=front%2Fdoor"
    assert web("POST", f"enroll?{door}", EXAMPLES)[1]["labels"] == {"générateur": 3, "real": 3}
    first, *_ = web("GET", f"examples?{door}")[1]["examples"]
    assert web("GET", f"example?{door}&id={first['id']}")[1] == REALS[0].read_bytes()
    assert web("POST", f"relabel?{door}&example={first['id']}&label=a")[1]["labels"]["a"] == 1
    assert web("POST", f"remove?{door}")[0] == 400
    assert web("POST", f"rollback?{door}")[1]["labels"]["real"] == 3
    exported = web("GET", f"export?{door}")[1]
    assert web("POST", f"remove?{door}&all=true")[1]["removed"] == 6
    assert web("POST", "import", exported)[1]["profile"] == "front/door"
    assert base64.b64decode(web("POST", f"explain?{door}", fresh())[1]["picture"]).startswith(b"\x89PNG")
    assert "daemon" in {finding["subject"] for finding in web("GET", "doctor")[1]["findings"]}


def test_beyond_loopback_it_needs_tls(folder, start, serve):
    assert "need TLS" in run("web", "--listen", "0.0.0.0:8080", status=2).err
    assert "cannot use the certificate" in run("web", "--tls-cert", REALS[0], status=2).err
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    cert, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("req", "-x509", "-newkey", "ed25519", "-nodes", *subject, "-out", cert, "-keyout", key, command=["openssl"])
    web = serve("--tls-cert", cert, "--tls-key", key, host="0.0.0.0")
    connection = http.client.HTTPSConnection("127.0.0.1", web.port, context=ssl.create_default_context(cafile=cert))
    connection.request("GET", "/v1/token", headers={"Authorization": f"Bearer {web.token}"})
    assert connection.getresponse().status == 200
    connection.close()


def test_slow_and_many_clients_do_not_exhaust_it(start, serve):
    start()
    web, large = serve(), fresh() + bytes(40 * MB)
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", web.port), 60)) for _ in range(400)]
        idle[-1].sendall(b"POST /v1/classify HTTP/1.1\r\n")
        opening = (
            f"POST /v1/classify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {web.token}\r\nContent-Length: {45 * MB}"
        )
        idle[-2].sendall(f"{opening}\r\n\r\n".encode())
        assert web("POST", "classify", fresh())[0] == 200
        assert b"stalled" in b"".join(iter(lambda: idle[-2].recv(9999), b""))
        assert idle[-1].recv(1) == b""
    for opening, rest in ((b"GET / HTTP/1.1\r\nX: ", b"x" * MB), (b"", b"GET /v1/status HTTP/1.1\r\n\r\n" * 40_000)):
        with socket.create_connection(("127.0.0.1", web.port), 60) as endless, pytest.raises(ConnectionError):
            endless.sendall(opening)
            for _ in range(200):
                endless.sendall(rest)
    with ThreadPoolExecutor(8) as pool:
        assert (
            {200}
            <= {status for status, _ in pool.map(lambda _: web("POST", "classify", large), range(8))}
            <= {200, 503}
        )
    assert peak(web) < 100


def test_the_history_is_kept_searched_exported_and_purged(folder, start, serve):
    daemon = start(history_days=1)
    web, device = serve(), run("web", "token", "add", "door").out.strip()
    reply = web("POST", "classify?reference=%3Dcmd()", image := fresh(), token=device)[1]
    done = run("classify", "--csv", "--only", "fake", *FAKE_QUERIES, *REAL_QUERIES)
    assert done.err.startswith("6 files: ")
    assert {(row["verdict"], row["model"]) for row in csv.DictReader(io.StringIO(done.out))} <= {
        ("fake", reply["model"])
    }
    assert not (folder / "state/history.db").exists()  # writes gather, to spare the card
    daemon.stop()
    daemon.start()

    *files, first = lines(run("history", "--json"))
    assert {entry["reference"] for entry in files} == set(map(str, FAKE_QUERIES + REAL_QUERIES))
    assert first["client"].startswith("door via uid ")
    assert all(first[key] == reply[key] for key in ("image_id", "verdict", "p_fake", "profile", "model"))
    for text in (run("history", "DOOR", "--csv").out, web("GET", "history.csv?text=door")[1].decode()):
        assert [row["reference"] for row in csv.DictReader(io.StringIO(text))] == ["'=cmd()"]
    page = web("GET", "history?limit=4")[1]
    assert page["entries"] + web("GET", f"history?before={page['next']}")[1]["entries"] == [*files, first]
    assert sum(row["count"] for row in web("GET", "history?bucket=3600")[1]["counts"]) == 7
    assert image[1000:1100] not in (folder / "state/history.db").read_bytes()
    run("purge")
    assert run("history").out == "nothing matches\n"


def test_the_history_is_off_by_default_and_expires(folder, start):
    run("classify", REALS[0])
    assert "set history_days" in run("history", status=2).err
    client = start(history_days=2 / 86400).client
    client.classify(fresh(), reference="a visitor")
    until(lambda: not client.history()["entries"])
    assert b"visitor" not in (folder / "state/history.db").read_bytes()
