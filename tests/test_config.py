from dataclasses import fields

import pytest
from support import ROOT, lines, run

from edge_daemon import config
from edge_daemon.errors import ConfigError


def load(folder, text, **flags):
    (folder / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return config.load(folder / "c.yaml", **flags)


def test_flags_beat_variables_which_beat_the_file(folder, monkeypatch):
    monkeypatch.setenv("EDGE_DAEMON_WORKERS", "5")
    monkeypatch.setenv("EDGE_DAEMON_QUEUE_MB", "6")
    settings = load(folder, "workers: 1\nqueue_mb: 2\ncache_mb: 3", workers=7)
    assert (settings.workers, settings.queue_mb, settings.cache_mb, settings.cache_hours) == (7, 6, 3, 72)


@pytest.mark.parametrize(
    "text",
    [
        "engine: fsd\r\nfalse_alarm_rate: 0.01\r\nworkers: 10\r\ncache_on_disk: no\r\n",
        '\ufeff---\nEngine: "FSD"  # mine\nfalse-alarm-rate: 1 %\nworkers: 010\ncache_on_disk: Off\nmodel:\n...\n',
        "engine: fsd\nfalse_alarm_rate: 1e-2\nworkers: '10'\ncache_on_disk: false".encode("utf-16"),
        '{"engine": "fsd", "false_alarm_rate": 0.01, "workers": 10.0, "cache_on_disk": false, "model": null}',
    ],
)
def test_a_file_as_people_save_it(folder, text):
    assert load(folder, text) == config.load(engine="fsd", false_alarm_rate=0.01, workers=10, cache_on_disk=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nworker: 2", "line 2: unknown setting 'worker'; did you mean 'workers'"),
        ("workers: 2.5", "workers is '2.5', but must be a whole number"),
        ("cache_mb: 1,5", "no unit or comma"),
        ("false_alarm_rate: 5", "such as 1%"),
        ("workers: 1\nworkers: 2", "set twice"),
        ("workers:2", "space after each colon"),
        ("engine: edge\n\tworkers: 2", "line 2.*not tabs"),
        ("engine:\u00a0edge\nworkers: 2", "non-breaking space"),
        ("engine: “edge”", "curly quotes"),
        ("cache:\n  mb: 3", "single values"),
        ("endpoint: localhost:5555", "tcp://"),
        ("# café\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_fault_is_named(folder, text, message):
    with pytest.raises(ConfigError, match=message):
        load(folder, text)


def test_paths_are_relative_to_the_file(folder):
    assert load(folder, "model: mine").model == folder / "mine"


def test_check_config_names_every_fault_and_prints_what_reads_back(folder):
    (folder / "bad.yaml").write_text("engine: egde\nqueue: 3")
    assert len(run("check-config", folder / "bad.yaml", status=2).err.splitlines()) == 2
    (folder / "again.yaml").write_text(run("check-config", ROOT / "deploy/config.yaml").out)
    assert lines(run("check-config", "--json", folder / "again.yaml")) == lines(run("check-config", "--json"))


def test_every_setting_is_in_the_manual():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [field.name for field in fields(config.Settings) if f"| `{field.name}` |" not in page] == []
