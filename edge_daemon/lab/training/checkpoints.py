"""Reading an official FSD checkpoint without torch, and without running anything that it names."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...errors import ModelError
from ...features import architectures, graphs

_STORAGES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}
_MAX_TENSOR_BYTES = 2**28


class _Inert:
    """Stands in for every class and function that a pickle names, and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "_Inert":
        return self

    def __new__(cls, *_: Any, **__: Any) -> "_Inert":
        return super().__new__(cls)

    def _ignore(self, *_: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    """A tensor comes out as the tuple (storage, offset, shape, strides), and is read only if it is wanted."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: fields[:4]
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        if module.startswith("dill") and name in (
            "_load_type",
            "_create_type",
            "_import_module",
            "_get_attr",
            "_create_namedtuple",
        ):
            return lambda *_: type("Inert", (_Inert,), {})
        return type("Inert", (_Inert,), {})

    def persistent_load(self, pid: Any) -> Any:
        return pid[1:3]  # the storage's type and its file


def state_dict(file: Path | IO[bytes]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        saved, weights = _Unpickler(archive.open(index)).load(), {}
        for name, ((dtype, key), offset, shape, strides) in saved.get("model", saved).items():
            member = archive.getinfo(f"{index.removesuffix('.pkl')}/{key}")
            size = np.dtype(dtype).itemsize
            if max(member.file_size, size * np.prod(shape, dtype=float)) > _MAX_TENSOR_BYTES:
                raise ValueError(f"{name} is too large")
            tensor = np.ndarray(
                shape, dtype, archive.read(member), offset * size, [stride * size for stride in strides]
            )  # checks bounds
            weights[name.removeprefix("module.").removeprefix("_orig_mod.")] = tensor.astype(np.float32)
        return weights


def fsd_to_onnx(file: Path) -> bytes:
    """timm's `resnet50(num_classes=1024)` on pixels from 0 to 1, scored on its raw output."""
    try:
        graph = graphs.Graph(state_dict(file))
        output = [architectures.fsd(graph, graph.unit_input(), 224)]
    except OSError:
        raise
    except Exception as error:  # a foreign pickle can fail in any way
        raise ModelError(f"{file} is not a torch checkpoint with a ResNet under 'model' ({error!r})") from None
    return graph.model([1, 3, 224, 224], output, view="crop")
