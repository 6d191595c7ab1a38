import pytest

from fewrnet.pdf.detection.features import RenderedFeatures


@pytest.mark.parametrize(("mark_probability", "expected"), [(0.0, "watermark"), (0.9, "stamp")])
def test_stamp_probability_counts_only_where_mark_is_detected(mark_probability, expected):
    features = object.__new__(RenderedFeatures)
    vars(features)["_probabilities"] = mark_probability, 0.99
    assert features.kind == expected
