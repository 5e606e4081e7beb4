"""Running an ONNX network. The only module that touches ONNX Runtime."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from ..errors import ModelError
from .jit import array, kernel


@kernel(array("uint8", 4), "int64", brief=True)
def _filled(x: np.ndarray, channels: int) -> np.ndarray:
    """With more channels, for which the network has no weights. Three are copied at a time."""
    source, out = x.reshape(-1, x.shape[3]), np.zeros((x.size // x.shape[3], channels), np.uint8)
    for c in range(0, x.shape[3], 3):
        for i in range(len(out)):
            out[i, c], out[i, c + 1], out[i, c + 2] = source[i, c], source[i, c + 1], source[i, c + 2]
    return out.reshape(*x.shape[:3], channels)


class Network:
    """One session, shared by the workers. Each call runs on its caller's thread."""

    def __init__(self, model: bytes | Path, name: str = "the network") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False  # each network would keep its own peak for ever
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"{name} is not a usable ONNX model: {str(error)[:200]}") from None
        self.input = self._session.get_inputs()[0]
        self._channels = self.input.shape[-1] if self.input.shape else 0
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        if x.dtype == np.uint8 and x.shape[-1] < self._channels:
            x = cv2.cvtColor(x[0], cv2.COLOR_RGB2RGBA)[None] if x.shape[::3] == (1, 3) else _filled(x, self._channels)
        return list(self._session.run(None, {self.input.name: x}))
