import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from prmonitor.alerting.estimates.calibration import _fit_rising
from tests.support.scenes import HOUR, Scene, World, make_config, make_reference

NO_LABELS = {"labelled_flagged": 0, "labelled_below": 0}


def estimates(scene, threshold=0.5):
    scene.restart()
    return {e.metric: e for e in scene.verdict.estimates if e.threshold == threshold}


def test_the_fit_is_isotonic_regression():
    rng = np.random.default_rng(0)
    totals = rng.integers(1, 30, 200).astype(float)
    positives = rng.binomial(totals.astype(int), np.linspace(0, 1, 200)).astype(float)
    expected = IsotonicRegression().fit_transform(
        np.arange(200), positives / totals, sample_weight=totals
    )
    fitted = np.empty(200)
    _fit_rising(positives, totals, np.empty(200, np.int64), fitted)
    assert fitted == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"segments": ["c"]}, {"predictions": {"weight": "w"}}])
def test_a_reference_gives_estimates_with_no_label(settings):
    config = make_config(estimate=True, thresholds=[0.5, 0.5371], **settings)
    scene = Scene(config, reference=make_reference(config, World())).run(30, **NO_LABELS)
    for threshold, precision, recall in ((0.5, 0.862, 0.885), (0.5371, 0.891, 0.853)):
        found = estimates(scene, threshold)
        assert found["precision"].value == pytest.approx(precision, abs=0.02)
        assert found["recall"].value == pytest.approx(recall, abs=0.02)
        assert found["recall"].error is None


@pytest.mark.parametrize("missing", ["unknown", "negative"])
def test_settled_labels_calibrate_and_show_the_error(missing):
    scene = Scene(make_config(estimate=True, windows=["10m"], wait="20m", missing=missing))
    assert estimates(scene.run(15)) == {}
    found = estimates(scene.run(70, advise=True))
    assert found["recall"].value == pytest.approx(0.885, abs=0.02)
    assert 0 < found["recall"].error < 0.03


def test_a_change_in_what_scores_mean_shows_as_error():
    scene = Scene(make_config(estimate=True, windows=["10m"], wait="20m")).run(30)
    found = estimates(scene.run(45, advise=True, positive=-1.55, negative=1.2, prevalence=0.7))
    assert found["precision"].error > 0.3


def test_recall_is_not_estimated_from_labels_on_flagged_cases_alone():
    scene = Scene(make_config(estimate=True), labelled_below=0).run(40)
    assert list(estimates(scene)) == ["precision"]


def test_a_segment_that_is_calibrated_differently_is_allowed_for():
    def precision(**settings):
        config = make_config(estimate=True, **settings)
        reference = make_reference(config, World(only="FR", shift=1))
        scene = Scene(config, reference=reference, values=("FR",)).run(30, shift=1, **NO_LABELS)
        return estimates(scene)["precision"].value

    actual = 0.592
    assert precision() > actual + 0.1
    assert precision(segments=["country"]) == pytest.approx(actual, abs=0.05)


@pytest.mark.parametrize("per", [{}, {"per": "country"}])
def test_a_bound_may_fire_on_an_estimate_under_its_own_name(per):
    bound = {"recall": {"min": 0.8}, "estimated": True, "window": "10m"} | per
    config = make_config(bound, wait="1d")
    reference = make_reference(config, World())
    scene = Scene(config, reference=reference, values=("DE",), delay_ms=5 * HOUR)
    scene.run(15).run(15, positive=-1.5).run(15)
    name = "EstimatedRecallLow" + " DE" * bool(per)
    assert scene.story == [f"+{name}", f"-{name}"]
    alert = scene.alert("EstimatedRecallLow", "DE" * bool(per))
    assert alert.summary.startswith("Estimated recall")
    assert "counts" not in alert.details
