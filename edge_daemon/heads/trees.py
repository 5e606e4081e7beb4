"""Tree ensembles from four libraries, flattened into one set of arrays that a kernel walks in microseconds."""

import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..features.jit import array, kernel
from .base import Arrays

Split = tuple[int, float, Any, Any]  # feature, threshold, the node for "at most", the node for "above"


def _flatten(roots: Iterable[Any], read: Callable[[Any], Split | float]) -> Arrays:
    """A leaf has the feature -1, and its value in place of a threshold. A split's two children are neighbours."""
    nodes = list(roots)
    count, features, thresholds, children = len(nodes), [], [], []
    for node in nodes:  # grows as it is read
        split = read(node)
        feature, threshold, *below = split if isinstance(split, tuple) else (-1, split)
        features.append(feature)
        thresholds.append(threshold)
        children.append(len(nodes))
        nodes += below
    return {
        "trees": np.array(count),
        "features": np.asarray(features, np.int32),
        "cuts": np.asarray(thresholds, np.float64),
        "children": np.asarray(children, np.int32),
    }


@kernel(array("float32", 1), "int64", array("int32", 1), array("float64", 1), array("int32", 1))
def _walk(x: np.ndarray, trees: int, features: np.ndarray, cuts: np.ndarray, children: np.ndarray) -> float:
    total = 0.0
    for root in range(trees):
        node = root
        while features[node] >= 0:
            node = children[node] + (x[features[node]] > cuts[node])
        total += cuts[node]
    return total


def margin(arrays: Arrays, x: np.ndarray) -> float:
    return float(_walk(x, int(arrays["trees"]), arrays["features"], arrays["cuts"], arrays["children"]))


def _even(fake: np.ndarray) -> np.ndarray:
    return len(fake) / 2 / np.where(fake, fake.sum(), (~fake).sum())


def forest(x: np.ndarray, fake: np.ndarray) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(100, class_weight="balanced_subsample", random_state=0).fit(x, fake)


def from_forest(model: Any) -> Arrays:
    """The margin is the vote for fake, from -1 to 1."""

    def read(node: tuple[Any, int]) -> Split | float:
        tree, at = node
        if tree.children_left[at] < 0:
            return float(2 * tree.value[at, 0, 1] - 1) / len(model.estimators_)
        return tree.feature[at], tree.threshold[at], (tree, tree.children_left[at]), (tree, tree.children_right[at])

    return _flatten(((each.tree_, 0) for each in model.estimators_), read)


def xgboost(x: np.ndarray, fake: np.ndarray) -> Any:
    import xgboost

    settings = {"objective": "binary:logistic", "base_score": 0.5, "max_depth": 3, "eta": 0.2, "colsample_bytree": 0.1}
    settings |= {"min_child_weight": 0.1, "tree_method": "exact", "nthread": 1, "seed": 0}
    return xgboost.train(settings, xgboost.DMatrix(x, fake, weight=_even(fake), nthread=1), 50)


def from_xgboost(model: Any) -> Arrays:
    def read(node: tuple[Any, int]) -> Split | float:
        tree, at = node
        value = np.float32(tree["split_conditions"][at])
        if tree["left_children"][at] < 0:
            return float(value)
        below = float(np.nextafter(value, np.float32(-np.inf)))  # XGBoost asks "less than"
        return tree["split_indices"][at], below, (tree, tree["left_children"][at]), (tree, tree["right_children"][at])

    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return _flatten(((tree, 0) for tree in trees), read)


def lightgbm(x: np.ndarray, fake: np.ndarray) -> Any:
    import lightgbm

    settings = {
        "objective": "binary",
        "num_leaves": 8,
        "learning_rate": 0.1,
        "feature_fraction": 0.1,
        "min_data_in_leaf": 1,
    }
    settings |= {"min_data_in_bin": 1, "lambda_l2": 1, "num_threads": 1, "verbose": -1, "seed": 0}
    return lightgbm.train(settings, lightgbm.Dataset(x, fake, weight=_even(fake), params=settings), 50)


def from_lightgbm(model: Any) -> Arrays:
    def read(node: dict[str, Any]) -> Split | float:
        if "leaf_value" in node:
            return float(node["leaf_value"])
        return node["split_feature"], node["threshold"], node["left_child"], node["right_child"]

    return _flatten((tree["tree_structure"] for tree in model.dump_model()["tree_info"]), read)


def catboost(x: np.ndarray, fake: np.ndarray) -> Any:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        100, 0.1, 4, rsm=0.1, border_count=32, thread_count=1, verbose=False, allow_writing_files=False
    )
    return model.fit(x, fake.astype(int), sample_weight=_even(fake))


def from_catboost(model: Any) -> Arrays:
    def read(node: tuple[Any, int, int]) -> Split | float:
        tree, depth, leaf = (
            node  # an oblivious tree asks one question a level, and each answer is a bit of the leaf's number
        )
        if depth == len(tree["splits"] or ()):
            return float(tree["leaf_values"][leaf])
        split = tree["splits"][depth]
        return (
            split["float_feature_index"],
            split["border"],
            (tree, depth + 1, leaf),
            (tree, depth + 1, leaf | 1 << depth),
        )

    with tempfile.TemporaryDirectory() as folder:
        model.save_model(file := str(Path(folder, "model.json")), format="json")
        return _flatten(((tree, 0, 0) for tree in json.loads(Path(file).read_bytes())["oblivious_trees"]), read)
