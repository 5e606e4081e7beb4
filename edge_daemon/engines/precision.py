"""Whether a network runs in 8 bits or in float. Without dot-product instructions, as on a Pi 4, either may win."""

import hashlib
import json
import platform
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime

from ..config import Settings
from ..features.network import Network
from ..files import create, replacing

_DOT_PRODUCTS = {"asimddp", "avx_vnni", "avx512_vnni"}
_CLEAR = 0.9  # of the 8-bit time, which float must beat
_ROUNDS, _SIDE = 4, 160


def network(settings: Settings, model: bytes, name: str = "the network") -> Network:
    if b"QLinearConv" not in model or settings.precision == "int8":
        return Network(model, name)
    if settings.precision == "float":
        return _in_float(model, name)
    words = set(Path("/proc/cpuinfo").read_text().split())
    return Network(model, name) if words & _DOT_PRODUCTS else quicker(model, name, settings.downloads)


def quicker(model: bytes, name: str, folder: Path) -> Network:
    """The two race once. The result is kept in `folder`, so that scores stay the same."""
    file, winners = folder / "precision.json", dict[str, str]()
    with suppress(OSError, ValueError, TypeError):
        winners = dict(json.loads(file.read_bytes()))
    key = f"{platform.machine()} {onnxruntime.__version__} {hashlib.sha256(model).hexdigest()[:16]}"
    if key in winners:
        return _in_float(model, name) if winners[key] == "float" else Network(model, name)
    rivals = {"int8": Network(model, name), "float": _in_float(model, name)}
    eight, plain = np.min([[_seconds(each) for each in rivals.values()] for _ in range(_ROUNDS)], 0)
    winners[key] = "float" if plain < _CLEAR * eight else "int8"
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        create(folder, folder=True)
        with replacing(file, state=True) as out:
            out.write(json.dumps(winners).encode())
    return rivals[winners[key]]


def _in_float(model: bytes, name: str) -> Network:
    from ..features import floats

    return Network(floats.twin(model), name)


def _seconds(rival: Network) -> float:
    shape = [length if isinstance(length, int) else _SIDE for length in rival.input.shape]
    x, started = np.zeros(shape, np.uint8 if "uint8" in rival.input.type else np.float32), time.thread_time()
    rival(x)
    return time.thread_time() - started
