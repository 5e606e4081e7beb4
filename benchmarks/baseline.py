"""The decoupled paper's extraction written plainly, with scikit-image and a float ResNet-18: the yardstick."""

import cv2
import numpy as np
from safetensors.numpy import load_file
from scipy import stats
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from edge_daemon import config
from edge_daemon.engines import hub
from edge_daemon.engines.decoupled import resnet18
from edge_daemon.features import graphs
from edge_daemon.features.network import Network

PROPERTIES = ("entropy", "contrast", "dissimilarity", "homogeneity", "energy", "correlation")


class Baseline:
    def __init__(self):
        graph = graphs.Graph(load_file(hub.RESNET18.pull(config.load())))
        self.network = Network(graph.model([1, 224, 224, 3], [graph.mean(*resnet18(graph))]))
        self._cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")

    def __call__(self, data):
        face = image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        boxes = self._cascade.detectMultiScale(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 1.1, 5, minSize=(60, 60))
        for x, y, width, height in boxes[:1]:
            face = image[y : y + height, x : x + width]
        face, image = (cv2.resize(each, (224, 224), interpolation=cv2.INTER_AREA) for each in (face, image))
        values = [self.network(each[None])[0][0, :128] for each in (face, image)]
        for quadrant in (part for half in np.vsplit(face, 2) for part in np.hsplit(half, 2)):
            value, grey = quadrant.max(2).astype(float), cv2.cvtColor(quadrant, cv2.COLOR_RGB2GRAY)
            values += [stats.describe(value, None)[2:], np.percentile(value, [0, 25, 50, 75, 100])]
            values.append(np.bincount(local_binary_pattern(grey, 8, 1, "uniform").astype(int).ravel(), minlength=10))
            matrix = graycomatrix(grey, [1], [0, np.pi / 2], 256, symmetric=True, normed=True)
            values += [graycoprops(matrix, name).ravel() for name in PROPERTIES]
        return np.concatenate(values)
