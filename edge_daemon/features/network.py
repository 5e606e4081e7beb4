"""Running an ONNX network. The only module that touches ONNX Runtime."""

import numpy as np
import onnxruntime

from ..errors import ModelError


class Network:
    """One session, shared by the workers. Each call runs on its caller's thread."""

    def __init__(self, model: bytes, name: str = "the network") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"{name} is not a usable ONNX model: {str(error)[:200]}") from None
        self.input = self._session.get_inputs()[0]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        return list(self._session.run(None, {self.input.name: x}))
