"""The choice of restorer for each mark."""

from types import SimpleNamespace

import numpy as np

from fewrnet.imageops import create_box_mask
from fewrnet.removal.detection import Detection
from fewrnet.removal.restoration import _group_by_restorer


def create_detection(box, kind):
    return Detection(create_box_mask(box, (100, 100)), kind, 1, False, np.zeros(3))


WATERMARK = create_detection((0, 0, 1, 0.4), "watermark")
CROSSING_STAMP = create_detection((0.1, 0.3, 0.3, 0.5), "stamp")
CHAINED_STAMP = create_detection((0.1, 0.5, 0.3, 0.7), "stamp")
SEPARATE_STAMP = create_detection((0.5, 0.8, 0.7, 1), "stamp")
SMALL_WATERMARK = create_detection((0.8, 0.8, 1, 1), "watermark")
DETECTIONS = [CHAINED_STAMP, WATERMARK, CROSSING_STAMP, SEPARATE_STAMP, SMALL_WATERMARK]


def test_stamp_restorer_gets_stamps_that_are_not_connected_to_a_watermark():
    groups = _group_by_restorer(SimpleNamespace(stamp_tile_size_multiple=16), DETECTIONS)
    assert groups == {True: [SEPARATE_STAMP], False: [CHAINED_STAMP, WATERMARK, CROSSING_STAMP, SMALL_WATERMARK]}


def test_model_without_stamp_restorer_restores_all_marks_together():
    assert _group_by_restorer(SimpleNamespace(stamp_tile_size_multiple=0), DETECTIONS) == {False: DETECTIONS}
