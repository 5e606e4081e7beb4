"""Settings: flags, then `EDGE_DAEMON_*` variables, then the YAML file, then defaults."""

import ipaddress
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .errors import ConfigError

MB = 2**20
ENGINES = tuple(sorted(path.parent.name for path in Path(__file__).with_name("engines").glob("*/engine.py")))

SERVICE_CONFIG = Path("/etc/edge-daemon/config.yaml")
SERVICE_STATE = Path("/var/lib/edge-daemon")
SERVICE_SOCKETS = Path("/run/edge-daemon")

Parser = Callable[[str], Any]

_TYPING_SLIPS = {
    "\t": "use spaces, not tabs",
    "\u00a0": "the file has a non-breaking space, as text copied from a web page may",
    "```": "remove the ``` lines",
}


def _choice(*names: str) -> Parser:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return text.lower()

    return parse


def _number(kind: type, low: float, high: float) -> Parser:
    def parse(text: str) -> Any:
        plain = (
            re.fullmatch(r"\+?(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text) and "__" not in text and text[-1] != "_"
        )
        if not plain or not low <= float(text) <= high or kind(float(text)) != float(text):
            noun = "a whole number" if kind is int else "a number"
            raise ValueError(f"{noun} from {low:g} to {high:g}, with no unit or comma")
        return kind(float(text))

    return parse


def _rate(text: str) -> float:
    try:
        return float(
            _number(float, 0.1, 50)(text[:-1].strip()) / 100 if text.endswith("%") else _number(float, 0.001, 0.5)(text)
        )
    except ValueError:
        raise ValueError("a share from 0.001 to 0.5, or a percentage such as 1%") from None


def _switch(text: str) -> bool:
    return _choice("true", "yes", "on", "1", "false", "no", "off", "0")(text) in ("true", "yes", "on", "1")


def _name(text: str) -> str:
    if len(text) > 64 or not text.isprintable():
        raise ValueError("a name of at most 64 characters")
    return text


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _address(text: str) -> str:
    tcp = re.fullmatch(r"tcp://[^\s/]+:(\d{1,5})", text)
    if not (re.fullmatch(r"ipc://[^@*].*", text) or (tcp and 0 < int(tcp[1]) < 65536)):
        raise ValueError("an address such as ipc:///run/edge-daemon/query.sock or tcp://127.0.0.1:5555")
    return text if tcp else f"ipc://{_path(text.removeprefix('ipc://')).absolute()}"


def _addresses(text: str) -> tuple[str, ...]:
    return tuple(_address(part.strip()) for part in re.split(r",(?=\s*\w+://)", text))


def _listener(text: str) -> str:
    if not (match := re.fullmatch(r"(?:([\w.-]+|\[[\da-fA-F:]+\]):)?(\d{1,5})", text)) or not 0 < int(match[2]) < 65536:
        raise ValueError("a port, or host:port")
    return f"{match[1] or '127.0.0.1'}:{match[2]}"


def _xdg(variable: str, default: str) -> Path:
    return _path(os.environ.get(variable) or default) / "edge-daemon"


def feature_cache() -> Path:
    """Where `evaluate` keeps the features of the images that it has seen."""
    return _xdg("XDG_CACHE_HOME", "~/.cache") / "features"


def bookmarks() -> Path:
    """Where `watch` notes how far it has come in each folder."""
    return _xdg("XDG_STATE_HOME", "~/.local/state").with_name("edge-daemon-watch")


def _default_state() -> Path:
    return SERVICE_STATE if os.path.isdir(SERVICE_STATE) else _xdg("XDG_STATE_HOME", "~/.local/state")


def _share_of_memory(share: float, most: int) -> float:
    """In MB, of the board's memory or of this process's cgroup. The daemon counts on no cap from outside."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):  # no cgroup, or no limit
        group = Path("/proc/self/cgroup").read_text().splitlines()[-1].partition("::/")[2]
        sizes.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return float(min(most, round(share * min(sizes) / MB)))


def socket_file(address: str) -> Path | None:
    """The file behind an ipc address."""
    return Path(address.removeprefix("ipc://")) if address.startswith("ipc://") else None


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return host in ("localhost", "lo") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _setting(default: Any, parse: Parser, restart: bool = False) -> Any:
    return field(
        default_factory=default if callable(default) else lambda: default, metadata={"parse": parse, "restart": restart}
    )


@dataclass(frozen=True)
class Settings:
    """docs/configuration.md describes each."""

    state_dir: Path = _setting(_default_state, _path, restart=True)
    endpoint: tuple[str, ...] = _setting((), _addresses, restart=True)
    control: str | None = _setting(None, _address, restart=True)
    key: Path | None = _setting(None, _path)
    board: str = _setting(lambda: os.uname().nodename, _name)
    engine: str = _setting("edge", _choice(*ENGINES))
    model: Path | None = _setting(None, _path)
    head: str = _setting("auto", str.lower)
    precision: str = _setting("auto", _choice("auto", "int8", "float"))
    hub: Path | None = _setting(None, _path)
    trust_list: Path | None = _setting(None, _path)
    false_alarm_rate: float = _setting(0.02, _rate)
    miss_rate: float = _setting(0.05, _rate)
    workers: int = _setting(lambda: min(4, len(os.sched_getaffinity(0))), _number(int, 1, 64), restart=True)
    queue_mb: float = _setting(lambda: _share_of_memory(0.12, 192), _number(float, 1, 4096), restart=True)
    decode_mb: float = _setting(lambda: _share_of_memory(0.33, 480), _number(float, 16, 16384), restart=True)
    max_image_mb: float = _setting(50.0, _number(float, 0.01, 200))
    max_megapixels: float = _setting(100.0, _number(float, 0.01, 500))
    max_enroll_mb: float = _setting(128.0, _number(float, 0.01, 512))
    cache_mb: float = _setting(32.0, _number(float, 0.01, 4096), restart=True)
    cache_hours: float = _setting(72.0, _number(float, 0.0001, 87600), restart=True)
    cache_on_disk: bool = _setting(True, _switch, restart=True)
    stuck_seconds: float = _setting(120.0, _number(float, 0.1, 3600))
    metrics: str | None = _setting(None, _listener, restart=True)
    history_days: float = _setting(0.0, _number(float, 0, 3650), restart=True)
    web_listen: str = _setting("127.0.0.1:8080", _listener)
    web_tls_cert: Path | None = _setting(None, _path)
    web_tls_key: Path | None = _setting(None, _path)
    web_behind_proxy: bool = _setting(False, _switch)
    log_level: str = _setting("info", _choice("debug", "info", "warning", "error"))

    @property
    def max_image_bytes(self) -> int:
        return int(self.max_image_mb * MB)

    @property
    def max_enroll_bytes(self) -> int:
        return int(self.max_enroll_mb * MB)

    @property
    def query_addresses(self) -> tuple[str, ...]:
        return self.endpoint or (self._socket("query"),)

    @property
    def control_address(self) -> str:
        return self.control or self._socket("control")

    @property
    def downloads(self) -> Path:
        """Where pulled models live. The service has no home, so it keeps them with its state."""
        return SERVICE_STATE / "models" if self.state_dir == SERVICE_STATE else _xdg("XDG_CACHE_HOME", "~/.cache")

    def _socket(self, name: str) -> str:
        return f"ipc://{SERVICE_SOCKETS if self.state_dir == SERVICE_STATE else self.state_dir}/{name}.sock"

    def needing_restart(self, other: "Settings") -> list[str]:
        return [
            f.name for f in fields(self) if f.metadata["restart"] and getattr(self, f.name) != getattr(other, f.name)
        ]


_PARSERS: dict[str, Parser] = {f.name: f.metadata["parse"] for f in fields(Settings)}


def find_file(named: str | Path | None = None) -> Path | None:
    if named := named or os.environ.get("EDGE_DAEMON_CONFIG"):
        return _path(str(named)).absolute()
    candidates = (_xdg("XDG_CONFIG_HOME", "~/.config") / "config.yaml", SERVICE_CONFIG)
    return next((path for path in candidates if os.path.exists(path)), None)


def load(config: str | Path | None = None, **flags: Any) -> Settings:
    """Gather the settings, or raise one ConfigError that names every fault."""
    return gather(find_file(config), flags)


def gather(file: Path | None, flags: Mapping[str, Any]) -> Settings:
    entries = [(*entry, file.parent) for entry in _read(file)] if file else []
    variables: Mapping[str, str] = {name: text for name, text in os.environ.items() if name.startswith("EDGE_DAEMON_")}
    entries += [
        (name, name[12:].lower(), text, Path()) for name, text in variables.items() if name[12:].lower() in _PARSERS
    ]
    for name, value in flags.items():
        if value is not None:
            entries.append(("option", name, ",".join(value) if isinstance(value, list | tuple) else str(value), Path()))

    values, faults = dict[str, Any](), []
    for where, name, text, base in entries:
        if name not in _PARSERS:
            import difflib

            close = difflib.get_close_matches(name, _PARSERS, 1)
            faults.append(f"{where}: unknown setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        elif text := text.strip():
            try:
                value = _PARSERS[name](text)
                values[name] = Path(os.path.abspath(base / value)) if isinstance(value, Path) else value
            except ValueError as expected:
                faults.append(f"{where}: {name} is {text!r}, but must be {expected}")
    if faults:
        raise ConfigError("\n".join(faults))
    return Settings(**values)


def _read(file: Path) -> list[tuple[str, str, str]]:
    """(place, name, text) of each entry. Values stay text, so that YAML's guesses at their types do no harm."""
    import yaml

    try:
        documents = [node for node in yaml.compose_all(file.read_bytes(), yaml.SafeLoader) if node.value]
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        text = (error.problem_mark and error.problem_mark.buffer) or ""
        hint = "".join(f"; {advice}" for mark, advice in _TYPING_SLIPS.items() if mark in text)
        raise ConfigError(f"{file}, line {line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if len(documents) > 1 or any(not isinstance(node, yaml.MappingNode) for node in documents):
        raise ConfigError(f"{file} must be one list of 'name: value' lines, with a space after each colon")

    entries: dict[str, tuple[str, str, str]] = {}
    for key, node in documents[0].value if documents else ():
        where, name = f"{file}, line {key.start_mark.line + 1}", re.sub(r"[-\s]", "_", str(key.value).strip().lower())
        parts = node.value if isinstance(node, yaml.SequenceNode) and name == "endpoint" else [node]
        if name in entries:
            raise ConfigError(f"{where}: {name} is set twice")
        if not all(isinstance(part, yaml.ScalarNode) for part in parts):
            raise ConfigError(f"{where}: {name} holds a list or a section; settings are single values, one a line")
        if any(not part.style and re.match("[“”‘’„«]", part.value) for part in parts):
            raise ConfigError(f"{where}: {name} is in curly quotes; use straight ones, or none")
        entries[name] = (where, name, ",".join(part.value for part in parts if not part.tag.endswith(":null")))
    return list(entries.values())
