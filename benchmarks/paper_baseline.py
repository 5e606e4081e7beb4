"""The stated baseline: the decoupled paper's pipeline written plainly, behind the daemon's wire format.

Haar face crop, scikit-image LBP and GLCM, two float ResNet-18 passes, z-scores, then a random forest
or an SVM picked by leave-one-out. It has no adapter: in the paper's Table 1 the raw features do as
well at K=10. It is a yardstick for scorecard.py and race.py, not a design to follow.
"""

import argparse
import hashlib
import json
import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime
import zmq
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

QUADRANTS = [np.s_[y : y + 112, x : x + 112] for y in (0, 112) for x in (0, 112)]


def resnet18() -> onnxruntime.InferenceSession:
    weights, nodes, tensors = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")), [], []

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        keys = [f"{name}.weight", *(f"{norm}.{k}" for k in ("weight", "bias", "running_mean", "running_var"))]
        tensors.extend(numpy_helper.from_array(weights[key], key) for key in keys)
        y = node("Conv", x, keys[0], strides=[stride] * 2, pads=[weights[keys[0]].shape[-1] // 2] * 4)
        return node("BatchNormalization", y, *keys[1:])

    x = node("MaxPool", node("Relu", conv("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, block in ((layer, block) for layer in (1, 2, 3, 4) for block in (0, 1)):
        at, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
        y = conv(node("Relu", conv(x, f"{at}.conv1", f"{at}.bn1", stride)), f"{at}.conv2", f"{at}.bn2", 1)
        x = node("Relu", node("Add", y, conv(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", [1, 3, 224, 224]), (node("GlobalAveragePool", x), [1, 512, 1, 1]))
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "resnet18", *ends, tensors), opset_imports=[helper.make_opsetid("", 17)]
    )
    model.ir_version = 9
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def physical(face: np.ndarray) -> np.ndarray:
    value, grey = cv2.cvtColor(face, cv2.COLOR_BGR2HSV)[..., 2], cv2.cvtColor(face, cv2.COLOR_BGR2GRAY)
    lbp, out = local_binary_pattern(grey, 8, 1, "uniform").astype(int), []
    for quadrant in QUADRANTS:
        v = value[quadrant].astype(float)
        z, p = (v - v.mean()) / (v.std() + 1e-3), np.bincount(value[quadrant].ravel()) / v.size
        out += [v.mean(), v.var(), (z**3).mean(), (z**4).mean(), *np.percentile(v, [0, 25, 50, 75, 100])]
        out += [-(p * np.log(p + 1e-12)).sum(), *(np.abs(g).mean() for g in np.gradient(v))]
    for quadrant in QUADRANTS:
        glcm = graycomatrix(grey[quadrant], [1], [0, np.pi / 2], 256, symmetric=True, normed=True)
        out += [*np.bincount(lbp[quadrant].ravel(), minlength=10) / 112**2, graycoprops(glcm, "entropy").mean()]
        for name in ("contrast", "dissimilarity", "homogeneity", "energy", "correlation"):
            out += list(graycoprops(glcm, name).ravel())
    left, right = grey[70:105, 50:105].astype(float), grey[70:105, 119:174].astype(float)
    for eye in (left, right):
        out += [
            cv2.Laplacian(eye, cv2.CV_64F).var(),
            eye.mean(),
            eye.std(),
            (eye < np.median(eye) / 2).mean(),
            eye.max(),
        ]
    mirrored = left - right[:, ::-1]
    return np.array([*out, np.abs(mirrored).mean(), mirrored.std()])


class Baseline:
    def __init__(self) -> None:
        self.network = resnet18()
        self.faces = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")
        self.features: dict[str, np.ndarray] = {}
        self.model: Any = None

    def deep(self, image: np.ndarray) -> np.ndarray:
        x = (image[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return self.network.run(None, {"x": x.transpose(2, 0, 1)[None].astype("f4")})[0].ravel()[:128]

    def extract(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()
        if key not in self.features:
            face = image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
            boxes = self.faces.detectMultiScale(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 1.1, 5, minSize=(60, 60))
            if len(boxes):
                x, y, w, h = max(boxes, key=lambda box: box[2])
                face = image[max(0, y - 20) : y + h + 20, max(0, x - 20) : x + w + 20]
            face, image = (cv2.resize(i, (224, 224), interpolation=cv2.INTER_AREA) for i in (face, image))
            priors, deep = physical(face), np.r_[self.deep(face), self.deep(image)]
            self.features[key] = np.r_[priors, deep, priors, np.zeros(56), deep]
        return key

    def answer(self, header: dict[str, Any], images: list[bytes]) -> dict[str, Any]:
        keys = [self.extract(image) for image in images]
        if header["op"] == "enroll":
            x, y = np.stack([self.features[k] for k in keys]), [label != "real" for label in header["labels"]]
            models = [make_pipeline(StandardScaler(), m) for m in (SVC(), RandomForestClassifier(random_state=0))]
            self.model = max(models, key=lambda m: cross_val_score(m, x, y, cv=LeaveOneOut()).mean()).fit(x, y)
        if header["op"] != "classify":
            return {}
        key = keys[0] if keys else header["image_id"]
        x = self.features[key][None]
        if isinstance(self.model[-1], SVC):
            p_fake = 1 / (1 + np.exp(-4 * self.model.decision_function(x)[0]))
        else:
            p_fake = self.model.predict_proba(x)[0, 1]
        return {"image_id": key, "p_fake": p_fake, "verdict": "fake" if p_fake > 0.5 else "real"}


def main() -> None:
    parser = argparse.ArgumentParser()
    for argument in ("serve", "--state-dir", "--endpoint", "--control"):
        parser.add_argument(argument)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    baseline, socket = Baseline(), zmq.Context().socket(zmq.REP)
    socket.bind(args.endpoint)
    socket.bind(args.control)
    while True:
        header, *images = socket.recv_multipart()
        socket.send_json({"ok": True} | baseline.answer(json.loads(header), images))


if __name__ == "__main__":
    main()
