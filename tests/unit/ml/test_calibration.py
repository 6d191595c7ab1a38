import json

import numpy as np
import onnx
import pytest

import fewrnet
from fewrnet.ml.export.calibration import ScoredDetection, ScoredPages, fit_calibration
from fewrnet.removal.model import DEFAULT_CALIBRATION, DEFAULT_MODEL_PATH, Calibration


def create_detection(score, is_mark):
    return ScoredDetection(score, DEFAULT_CALIBRATION.compute_confidence(score), is_mark, recall=float(is_mark))


def create_pages(calibration, count):
    """Create one detection per page, labeled as a mark with the probability that `calibration` gives."""
    rng = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-rng.uniform(0, 5, count)))
    return [[create_detection(score, rng.random() < calibration.compute_confidence(score))] for score in scores]


@pytest.mark.parametrize("expected", [Calibration(1.4, -2, 0.8), Calibration(0.5, 0.3, 0.8)])
def test_fit_recovers_slope_and_offset(expected):
    actual = fit_calibration(ScoredPages([[]], [], create_pages(expected, 6000)), DEFAULT_CALIBRATION)
    assert actual == pytest.approx(expected, abs=0.2)


def test_fit_without_detections_returns_prior():
    prior = Calibration(1.1, -0.5, 0.85)
    assert fit_calibration(ScoredPages([], [[]], [[]]), prior) == pytest.approx(prior, abs=0.002)


def test_threshold_rejects_frequent_false_positives_on_real_pages():
    real_pages = [[create_detection(0.95, False)]] * 10 + [[]] * 90
    calibration = fit_calibration(
        ScoredPages(real_pages, [], create_pages(DEFAULT_CALIBRATION, 2000)), DEFAULT_CALIBRATION
    )
    assert 0.8 < calibration.compute_confidence(0.95) < calibration.threshold < calibration.compute_confidence(0.99)


def test_fit_without_real_pages_accepts_no_score_that_prior_rejects():
    calibration = fit_calibration(ScoredPages([], [], create_pages(Calibration(1, 2, 0.8), 300)), DEFAULT_CALIBRATION)
    assert calibration.offset > DEFAULT_CALIBRATION.offset + 1
    for score in np.linspace(0.5, 0.99, 50):
        if DEFAULT_CALIBRATION.compute_confidence(score) < DEFAULT_CALIBRATION.threshold:
            assert calibration.compute_confidence(score) < calibration.threshold


def test_calibration_in_model_file_decides_confidence_and_removal(tmp_path, sample, remover):
    (default_mark,) = remover.clean(sample.marked).marks
    calibration, model = Calibration(0.4, 0.1, 0.98), onnx.load(DEFAULT_MODEL_PATH)
    metadata = remover.model.load().metadata | {"calibration": calibration._asdict()}
    onnx.helper.set_model_props(model, {"fewrnet": json.dumps(metadata)})
    onnx.save(model, tmp_path / "strict.onnx")
    result = fewrnet.Remover(tmp_path / "strict.onnx").clean(sample.marked)
    (mark,) = result.left
    score = remover.model.load().calibration.compute_score(default_mark.confidence)
    assert mark.confidence == pytest.approx(calibration.compute_confidence(score), abs=0.02)
    assert mark.doubtful and mark.confidence > DEFAULT_CALIBRATION.threshold
    assert not result.mask.any()
