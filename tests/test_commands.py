"""The command line, with a daemon and without."""

import csv
import http.server
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import unicodedata
from subprocess import PIPE

import pytest
import zmq
from support import EXAMPLES, FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, ROOT, lines, photo, run, saved

from edge_daemon import __version__, labels
from edge_daemon.errors import BadRequest
from edge_daemon.lab.timing.process import COMMAND

NUMERICAL = ("numpy", "numba", "cv2", "onnxruntime", "PIL", "sklearn")


def test_the_main_job_gives_the_same_with_a_daemon_and_without(folder, start):
    assert "10 real, 10 sd-vae" in run("enroll", EXAMPLES / "enroll").out
    queries = [*FAKE_QUERIES, *REAL_QUERIES]
    alone = lines(run("classify", "--json", *queries))
    assert [reply["path"] for reply in alone] == list(map(str, queries))
    assert [reply["p_fake"] > 0.5 for reply in alone] == [True] * 3 + [False] * 3

    daemon = start()  # its sockets are found through the state's lock
    assert lines(run("classify", "--json", *queries)) == [reply | {"cached": True} for reply in alone]
    run("enroll", "--real", *REALS[:3], "--fake", *FAKES[:2], "--generator", "Mine", "--profile", "door")
    assert daemon.client.profiles()[1]["labels"] == {"mine": 2, "real": 3}
    assert "door (revision 1)" in run("status").out
    assert len(run("submit", EXAMPLES / "query").out.splitlines()) == 6
    assert "cannot apply" in run("classify", "--engine", "fsd", queries[0], status=2).err

    run("profile", "export", "door", folder / "door.zip")
    run("profile", "remove", "door", "--all")
    assert "door" not in run("profile", "list").out
    run("profile", "import", folder / "door.zip", "--profile", "copy")
    run("profile", "rollback", "door")
    assert run("profile", "show", "copy").out == run("profile", "show", "door").out


def test_exit_statuses(folder, start):
    start().client.enroll({"real": REALS, "sd-vae": FAKES})
    (thumbnail := folder / "thumbnail.png").write_bytes(saved(photo().resize((32, 32))))
    run("classify", *FAKE_QUERIES, thumbnail)
    run("classify", "--fail-on-fake", *FAKE_QUERIES, status=1)
    run("classify", "--fail-on-fake", thumbnail)
    run("classify", "--fail-on-unsure", thumbnail, status=1)
    replies = lines(run("classify", "--json", "--fail-on-unsure", folder / "missing", thumbnail, status=2))
    assert [reply["ok"] for reply in replies] == [False, True]
    assert lines(run("classify", "--json", "-", input=thumbnail.read_bytes()))[0]["reason"] == "too_small"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status"], "no daemon is running"),
        (["classify", "--endpoint", "ipc://{}/nobody", REALS[0]], "no daemon answers"),
        (["enroll", "--control", "ipc://{}/nobody", EXAMPLES / "enroll"], "no daemon answers"),
        (["classify", "--profile", "nobody", REALS[0]], "no profile 'nobody'"),
        (["classify", "--engine", "decoupled", REALS[0]], "edge-daemon enroll"),
        (["classify", "--model", "{}", REALS[0]], "not a model folder"),
        (["enroll", EXAMPLES / "query"], "has no label"),
        (["enroll"], "give either"),
        (["serve", "--head", "kan"], "only the decoupled engine"),
        (["profile", "import", REALS[0]], "not an exported profile"),
    ],
)
def test_a_bad_input_gets_a_clear_error(folder, arguments, message):
    assert message in run(*(str(each).format(folder) for each in arguments), status=2).err


def test_help_and_a_query_to_a_daemon_load_no_numerical_library(start):
    start()
    for arguments in (["--help"], ["--version"], ["classify", REALS[0]]):
        done = run(*arguments, command=[sys.executable, "-X", "importtime", "-m", "edge_daemon"])
        assert not {line.split("|")[-1].strip() for line in done.err.splitlines()} & set(NUMERICAL)
    assert __version__ in run("--version").out


def test_folders_as_people_keep_them(folder):
    places = ["Real/Été 2026/IMG 1.JPG", "Real/no-extension", unicodedata.normalize("NFD", "Générateur X/a/b/1.PNG")]
    places.append(os.fsdecode(b"Real/caf\xe9.png"))
    for place, source in zip(places, [*REALS[:2], FAKES[0], REALS[2]], strict=True):
        (path := folder / "set" / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, path)
    for clutter in (".DS_Store", "Real/._IMG 1.JPG", "Real/Thumbs.db"):
        (folder / "set" / clutter).write_bytes(b"\0\5\26\7")
    (folder / "set/Real/loop").symlink_to(folder / "set")
    assert lines(run("enroll", "--json", folder / "set"))[0]["labels"] == {"générateur x": 1, "real": 3}
    assert [reply["ok"] for reply in lines(run("classify", "--json", folder / "set"))] == [True] * 4


def test_a_name_stays_text_in_csv_and_on_a_terminal(folder):
    shutil.copy(REALS[0], folder / (name := '=cmd(),"\x1b[2J\n.png'))
    (row,) = csv.DictReader(io.StringIO(run("classify", "--csv", name, cwd=folder).out))
    assert row["path"] == r"""'=cmd(),"\x1b[2J\n.png"""
    assert "\x1b" not in run("classify", name, cwd=folder).out


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["Real/a", "sdxl/run 1/b"], ["real", "sdxl"]),
        (["Real Photos/a", "reals/b", "sdxl/nature/c"], ["real", "real", "sdxl"]),
        (["ai/a", "nature/b"], ["fake", "real"]),
        (["0_real/a", "1_fake/b"], ["real", "fake"]),
        (["progan/cat/0_real/a", "progan/cat/1_fake/b"], ["real", "progan"]),
        (
            [f"imagenet_ai_0419_biggan/{each}" for each in ("val/ai/a", "val/nature/b", "train/ai/c")],
            ["biggan", "real"],
        ),
    ],
)
def test_the_layouts_of_a_data_set(folder, files, expected):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    assert [item.label for item in labels.dataset(folder, "test")] == expected


@pytest.mark.parametrize("place", ["nature/a", "my real pictures/a", "sdxl/real/a", "real/fake/a", "camera roll/a"])
def test_every_command_refuses_an_ambiguous_label(folder, place):
    for file in (place, "flux/b"):
        (folder / "set" / file).parent.mkdir(parents=True)
        shutil.copy(REALS[0], folder / "set" / file)
    for command in (["enroll"], ["evaluate"], ["train", "--out", folder / "model"]):
        assert f"{os.path.dirname(place)} is ambiguous" in run(*command, folder / "set", status=2).err


def test_a_manifest(folder):
    (folder / "index.csv").write_text("\ufeffFile, Label,split\r\na.png,Real,test\r\n\r\nb.png,sdxl,train\r\n")
    assert [(item.path.name, item.label) for item in labels.dataset(folder, "test")] == [("a.png", "real")]
    for separator in ";\t":
        (folder / "index.csv").write_text("file|label\na, b.png|real\n".replace("|", separator))
        assert [(item.path.name, item.label) for item in labels.dataset(folder)] == [("a, b.png", "real")]
    (folder / "index.csv").write_text("name,kind\na.png,real\n")
    with pytest.raises(BadRequest, match="columns 'file' and 'label'"):
        labels.dataset(folder)


def test_doctor_finds_a_fault_and_says_how_to_mend_it(folder, start):
    start()
    assert "FAULT" not in run("doctor").out
    (folder / "state/profiles.db").chmod(0o644)
    assert "to mend: chmod 600" in run("doctor", status=2).out


def test_a_folder_stands_in_for_the_hub(folder, monkeypatch):
    pulled = run("models", "pull").out.removesuffix(" is verified\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    assert "not pulled" in run("models").out
    (folder / "model.safetensors").write_bytes(b"other weights")
    assert "checksum" in run("models", "pull", "--hub", folder, status=2).err
    shutil.copy(pulled, folder / "model.safetensors")
    run("models", "pull", "--hub", folder)
    assert run("models", "verify").out.count("verified") == 6


def test_bench_reports_every_interface(folder):
    (result,) = lines(run("bench", "--json", "--no-large", "--count", 3))
    assert set(result["cases"]["256 px JPEG"]) == {"stages", "library", "socket", "command"}
    assert result["figures"]["G_multiply-adds"] <= 1.7


def test_a_closed_pipe_is_not_a_verdict(folder, start):
    start()
    for output in ([], ["--csv"], ["--json"]):
        with subprocess.Popen([*COMMAND, "classify", *output, *REALS * 40], stdout=PIPE, stderr=PIPE) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_first_ctrl_c_ends_a_command_whose_request_is_out(folder):
    with zmq.Context.instance().socket(zmq.ROUTER) as silent:
        silent.bind(address := f"ipc://{folder}/silent")
        with subprocess.Popen([*COMMAND, "classify", "--endpoint", address, REALS[0]]) as process:
            assert silent.poll(60_000)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130


def test_a_flag_may_name_what_the_daemon_has(folder, start):
    shutil.copytree(ROOT / "models/edge", folder / "mine")
    start(model=folder / "mine")
    run("classify", "--model", folder / "mine", "--head", "auto", "--miss-rate", "5%", REALS[0])
    assert (
        "--model cannot apply"
        in run("classify", "--model", ROOT / "tests/released/models/edge", REALS[0], status=2).err
    )


def test_the_hubs_own_variables_are_obeyed(folder, monkeypatch):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.headers["Authorization"])
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": "mine", "NO_PROXY": "127.0.0.1"}
        env = os.environ | variables | {"XDG_CACHE_HOME": str(folder), "HF_HOME": str(folder / "hub")}
        assert "HF_HUB_OFFLINE" in run("models", "pull", env=env | {"HF_HUB_OFFLINE": "1"}, status=2).err
        assert asked == []
        assert "cannot fetch" in run("models", "pull", env=env, status=2).err
        assert set(asked) == {"Bearer mine"}
        hub.shutdown()
