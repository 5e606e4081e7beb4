"""The unit, the pins and the wheel."""

import re
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import REALS, ROOT, lines, run

units = pytest.mark.parametrize("shipped", sorted(ROOT.glob("deploy/systemd/*.service")), ids=lambda path: path.stem)
systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@systemd
@units
def test_the_unit_verifies(folder, shipped):
    (unit := folder / shipped.name).write_text(
        shipped.read_text().replace("/opt/edge-daemon/bin/edge-daemon", "/bin/true")
    )
    done = run("verify", "--man=no", str(unit).replace("@.", "@door."), command=["systemd-analyze"])
    assert shipped.stem not in done.out + done.err


@systemd
@units
def test_the_units_exposure_is_low(shipped):
    done = run("security", "--offline=true", shipped, command=["systemd-analyze"])
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", done.out)[1]) <= 2.0


def test_the_pins_satisfy_the_dependencies():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "deploy/requirements.txt").read_text(), re.MULTILINE))
    for wanted in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins[wanted.name] in wanted.specifier


def test_installed_from_a_wheel_it_runs_outside_the_checkout(folder, detector, monkeypatch):
    run("install", "--quiet", "--no-deps", "--target", folder / "site", ROOT, command=[sys.executable, "-m", "pip"])
    monkeypatch.chdir(folder / "site")
    assert f"{folder}/site/edge_daemon/models/edge" in run("models", "verify").out
    assert lines(run("classify", "--json", REALS[0]))[0]["p_fake"] == detector.classify(REALS[0])["p_fake"]
    assert (folder / "site/edge_daemon/lab/evaluation/report.html").exists()
    assert (folder / "site/edge_daemon/web/console/index.html").exists()
