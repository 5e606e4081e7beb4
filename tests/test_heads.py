"""The heads, on vectors whose truth is known."""

import numpy as np
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression
from support import FAKE_QUERIES, SUPPORT

from edge_daemon import Detector, engines
from edge_daemon.heads import bayes, kan, pool, prototypes, trees
from edge_daemon.heads.base import Support, softmax


def clusters(labels, shots, seed=0):
    """Each label has a centre of its own."""
    names = np.repeat(labels, shots).tolist()
    centres = [np.random.default_rng(list(name.encode())).standard_normal(40) for name in names]
    noise = np.random.default_rng(seed).standard_normal((len(names), 40))
    return Support(np.float32(centres + 0.7 * noise)[:, None], names)


TRAIN, QUERIES = clusters(["real", "a", "b"], 10), clusters(["real", "a", "b"], 30, seed=1)
X, QUERY_X = TRAIN.vectors[:, 0], QUERIES.vectors[:, 0]
LIBRARIES = {
    "forest": (trees.forest, trees.from_forest, lambda m: 2 * m.predict_proba(QUERY_X)[:, 1] - 1),
    "xgboost": (trees.xgboost, trees.from_xgboost, lambda m: m.predict(xgboost.DMatrix(QUERY_X), output_margin=True)),
    "lightgbm": (trees.lightgbm, trees.from_lightgbm, lambda m: m.predict(QUERY_X, raw_score=True)),
    "catboost": (trees.catboost, trees.from_catboost, lambda m: m.predict(QUERY_X, "RawFormulaVal")),
}


@pytest.mark.parametrize(("train", "flatten", "predict"), LIBRARIES.values(), ids=LIBRARIES)
def test_flattened_trees_give_their_librarys_answers(train, flatten, predict):
    arrays = flatten(model := train(X, TRAIN.fake))
    np.testing.assert_allclose([trees.margin(arrays, x) for x in QUERY_X], predict(model), atol=1e-5)


@pytest.mark.parametrize("name", engines.needs("decoupled").heads)
def test_every_head_detects_and_names_the_generator(name):
    head = pool.Pooled(pool.fit(TRAIN, name, validate=False))
    scores = [head.score(x) for x in QUERY_X]
    assert np.mean([score.logit > 0 for score in scores] == QUERIES.fake) > 0.85
    assert [head.generators[score.shares.argmax()] for score in scores[30:]] == QUERIES.labels[30:]
    assert not head.score(clusters(["stranger"], 1).vectors[0, 0]).fits


def test_auto_is_the_forest_below_five_shots_and_a_choice_from_there():
    assert [str(pool.fit(clusters(["real", "a"], shots), "auto")["kind"]) for shots in (4, 5)] == ["forest", "svm"]


@pytest.mark.parametrize("name", ["xgboost", "kan"])
def test_a_chosen_head_is_stored_and_answers_alike_after_a_restart(folder, name):
    with Detector(engine="decoupled", head=name) as library:
        assert library.enroll(SUPPORT)["head"] == name
        first = library.classify(FAKE_QUERIES[0])
    with Detector(engine="decoupled", head=name) as library:
        assert library.classify(FAKE_QUERIES[0]) == first | {"cached": True}


def test_the_kans_gradient_is_its_losss():
    rng, expanded, fake = np.random.default_rng(0), kan.basis(X[:20].astype(float)), TRAIN.fake[:20]
    inner, outer, step = rng.normal(0, 0.05, (240, 8)), rng.normal(0, 1, 48), rng.normal(0, 1e-7, (240, 8))

    def loss(inner):
        return np.logaddexp(0, np.where(fake, -1, 1) * (kan.basis(expanded @ inner) @ outer)).mean()

    slope = kan.gradients(expanded, fake, inner, outer)[0]
    assert loss(inner + step) - loss(inner) == pytest.approx((slope * step).sum(), rel=1e-3)


def test_fsd_is_a_softmax_over_negative_squared_distances_to_class_means():
    head = prototypes.Prototypes(prototypes.fit(TRAIN, 1.0, None))
    for x in QUERY_X[::10] / 10:
        squared = np.square(X.reshape(3, 10, -1).mean(1) - x).sum(1)
        assert (head.score(x).logit > 0) == (squared.argmin() > 0)
        np.testing.assert_allclose(head.score(x).shares, softmax(-squared[1:]), atol=1e-4)


def test_fsd_keeps_the_built_in_lean_for_as_long_as_the_built_in_generators():
    plain = prototypes.fit(TRAIN, 1.0, None)
    leaning = {**plain, "lean": np.array(2.0)}
    for labels, lean in ((["real"], 2), (["a"], 0), (["real", "a"], 0)):
        heads = [prototypes.fit(clusters(labels, 5), 1.0, each) | {"slope": np.array(1.0)} for each in (plain, leaning)]
        without, leant = (prototypes.Prototypes(arrays).logits(QUERY_X) for arrays in heads)
        np.testing.assert_allclose(without - leant, lean, atol=1e-4)


def test_the_bayesian_head_with_no_prior_is_logistic_regression():
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(X, TRAIN.fake).coef_[0]
    np.testing.assert_allclose(
        bayes.solve(X.astype(float), np.zeros(30), TRAIN.fake, np.ones(30), np.zeros(X.shape[1])), expected, atol=2e-3
    )
