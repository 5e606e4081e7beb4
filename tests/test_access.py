"""Who can reach the daemon, and what it reaches. All that is dialled here is a daemon that the test started."""

import json
import os
import shutil
import stat
import sys
import urllib.request

import pytest
import zmq
from support import REALS, ROOT, SUPPORT, ask, code, connect, fresh, lines, run, send

from edge_daemon import Client
from edge_daemon.lab.timing.process import COMMAND, free_port

NOBODY = 65534


def test_state_and_control_are_private(start):
    daemon = start()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in daemon.state.parent.rglob("*")}
    assert (modes["control"], modes["query"], modes["state"], modes["profiles.db"]) == (0o600, 0o660, 0o700, 0o600)


def test_a_second_daemon_refuses_to_start(folder, start):
    daemon, other = start(), ["--state-dir", folder / "other"]
    assert "another edge-daemon process" in run("serve", status=2).err
    assert "another daemon is listening" in run("serve", *other, "--endpoint", daemon.endpoint, status=2).err
    assert "not a socket" in run("serve", *other, "--endpoint", f"ipc://{daemon.config}", status=2).err
    assert daemon.config.exists()
    with Client(daemon.endpoint) as client:
        assert client.ping()["ok"]


def test_tcp_beyond_loopback_needs_curve_and_an_allowed_key(folder, start):
    port = free_port()
    assert "keys add" in run("serve", "--endpoint", f"tcp://0.0.0.0:{port}", status=2).err
    assert "stay on this machine" in run("serve", "--control", f"tcp://0.0.0.0:{port}", status=2).err
    run("keys", "add", "door", "--out", folder / "door.key")
    assert "door" in run("keys", "list").out
    daemon = start(endpoint=f"tcp://0.0.0.0:{port}")
    address, key = f"tcp://127.0.0.1:{port}", json.loads((folder / "door.key").read_text())
    assert lines(run("classify", "--json", "--endpoint", address, "--key", folder / "door.key", REALS[0]))[0]["ok"]

    def curve(public, secret):
        return {"curve_serverkey": key["server"].encode(), "curve_publickey": public, "curve_secretkey": secret}

    for options in ({}, curve(*zmq.curve_keypair())):
        with connect(address, **options) as stranger:
            send(stranger, {"op": "ping"})
            assert not stranger.poll(500)
    with connect(address, **curve(key["public"].encode(), key["secret"].encode())) as door:
        assert ask(door, {"op": "ping"})["ok"]
        run("keys", "revoke", "door")
        assert code(ask(door, {"op": "ping"})) == "forbidden"

    (folder / "other.key").write_text(json.dumps(key | {"server": zmq.curve_keypair()[0].decode()}))
    for options, cause in (
        ([], "key"),
        (["--key", folder / "door.key"], "revoked"),
        (["--key", folder / "other.key"], "another daemon"),
    ):
        error = run("status", "--endpoint", address, *options, status=2).err
        assert cause in error
        assert "no daemon answers" not in error
    assert "revoked" in run("doctor", "--endpoint", address, "--key", folder / "door.key", status=2).out
    assert "a client was turned away" in daemon.log.read_text()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_running_daemon_opens_no_internet_socket(folder, start):
    tracer = ["strace", "-D", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", str(folder / "trace")]
    daemon = start(command=[*tracer, *COMMAND])
    daemon.client.enroll(SUPPORT)
    daemon.client.explain(fresh())
    assert daemon.stop() == 0
    assert "AF_UNIX" in (trace := (folder / "trace").read_text())
    assert "AF_INET" not in trace


def test_metrics_hold_the_counts_and_no_text_of_a_user(start):
    client = start(metrics=(port := free_port())).client
    client.enroll(SUPPORT, "secret")
    image_id = client.classify(fresh(), "secret")["image_id"]
    verdict = client.classify(image_id=image_id, profile="secret")["verdict"]
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics")
    text = page.read().decode()
    assert f'edge_daemon_verdicts_total{{verdict="{verdict}"}} 2.0' in text
    assert "edge_daemon_cache_hits_total 1.0" in text
    assert 'edge_daemon_stage_seconds_count{stage="embed"} 1.0' in text
    assert "secret" not in text


@pytest.mark.skipif(os.geteuid() != 0, reason="changes users")
def test_as_another_user_with_a_read_only_install_no_home_and_no_network(folder, start):
    def as_user(user, group):
        """Python may be installed in root's home, so that is replaced by one that others can enter."""
        script = """
            mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" || exit
            case $1 in /root/*)
                mount --bind "$1" /mnt && mount -t tmpfs -o mode=755 none /root && mkdir -p "$1" &&
                mount --bind /mnt "$1" || exit ;;
            esac
            shift; exec "$@"
        """
        drop = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
        isolated = ["unshare", "--mount", "--net", "sh", "-c", script, str(ROOT), sys.base_prefix]
        return [*isolated, *drop, "env", "HOME=/nonexistent", *COMMAND]

    if not all(path.stat().st_mode & 1 for path in (ROOT, *ROOT.parents)):
        pytest.skip("other users cannot read this checkout")
    os.chown(folder, NOBODY, NOBODY)
    folder.chmod(0o750)
    daemon = start(command=as_user(NOBODY, NOBODY))
    sockets = ["--endpoint", daemon.endpoint, "--control", daemon.control]
    member, stranger = as_user(4242, NOBODY), as_user(4242, 4242)
    assert "p_fake" in run("classify", *sockets, REALS[0], command=member).out
    assert "you may not use" in run("enroll", *sockets, "--real", REALS[0], command=member, status=2).err
    assert "you may not use" in run("classify", *sockets, REALS[0], command=stranger, status=2).err
    daemon.stop()

    (daemon.state / "profiles.db").unlink()
    run("enroll", "--real", REALS[0])  # as under sudo
    run("keys", "make")
    assert {path.stat().st_uid for path in daemon.state.iterdir()} == {NOBODY}
