from dataclasses import replace

import numpy as np
import pages
import pytest
from PIL import Image, ImageDraw

from fewrnet import Options
from fewrnet.formats.base import RasterPage
from fewrnet.imageops import dilate_mask
from fewrnet.pipeline.context import LazyModel, PipelineContext
from fewrnet.pipeline.page import process_page
from fewrnet.removal import verification
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground
from fewrnet.removal.detection import detect_marks
from fewrnet.removal.model import OnnxModel
from fewrnet.removal.overlay_evidence import PageStrokes
from fewrnet.removal.residual import measure_remaining_ink
from fewrnet.removal.restoration import Restoration
from fewrnet.removal.verification import remove_marks, verify_removal

SIZE = 640, 900


@pytest.fixture(scope="module")
def model():
    return OnnxModel(threads=1)


def detect_single_mark(model, image):
    page = detect_marks(model, np.asarray(image))
    (detection,) = (detection for detection in page.detections if not detection.doubtful)
    return page, detection


@pytest.mark.parametrize(("restored_fraction", "remains"), [(1, False), (0.55, True)])
def test_mark_remains_only_if_part_of_it_is_visible(model, sample, restored_fraction, remains):
    marked, (page, detection) = np.asarray(sample.marked), detect_single_mark(model, sample.marked)
    result, row_count = marked.copy(), round(restored_fraction * len(marked))
    result[:row_count] = np.asarray(sample.clean)[:row_count]
    outcome = verify_removal(model, marked, result, page, [detection])[detection]
    assert (outcome.is_changed, outcome.remains, outcome.content_may_be_missing) == (True, remains, False)


def replace_restorer(monkeypatch, restored):
    monkeypatch.setattr(
        verification, "restore_marks", lambda *_: Restoration(restored.copy(), np.zeros(restored.shape[:2], bool))
    )


def test_hardly_changed_mark_keeps_its_pixels(model, sample, monkeypatch):
    marked, (page, detection) = np.asarray(sample.marked), detect_single_mark(model, sample.marked)
    replace_restorer(monkeypatch, marked | 1)
    result, outcomes = remove_marks(model, marked, page, [detection])
    assert not outcomes[detection].is_changed and np.array_equal(result, marked)


def test_end_of_word_outside_first_mask_is_removed(model, sample):
    marked, (page, detection) = np.asarray(sample.marked), detect_single_mark(model, sample.marked)
    truncated = replace(detection, mask=detection.mask.copy())
    truncated.mask[: len(detection.mask) // 2] = False
    result, outcomes = remove_marks(model, marked, replace(page, detections=[truncated]), [truncated])
    assert pages.compute_fraction_removed(marked, result, sample.clean) > 0.8
    assert not outcomes[truncated].remains


@pytest.mark.parametrize("has_text", [True, False])
def test_opaque_mark_may_hide_content_only_over_text(model, sample, has_text):
    clean = sample.clean if has_text else Image.new("RGB", sample.clean.size, "white")
    marked = pages.blend_mark(clean, pages.create_diagonal_mask(clean.size), (200, 20, 20), opacity=1)
    page, detection = detect_single_mark(model, marked)
    outcome = verify_removal(model, np.asarray(marked), np.asarray(clean), page, [detection])[detection]
    assert outcome.content_may_be_missing == has_text


@pytest.mark.parametrize(
    ("text_rows", "box", "expected_rule"),
    [
        ((0, 0), (120, 250, 520, 650), "whole_image_graphic"),
        ((0, 300), (100, 500, 500, 560), "overlaps_nothing"),
        ((0, 900), (0, 300, 200, 500), "edge_ornament"),
        ((0, 900), (120, 250, 520, 650), None),
    ],
)
def test_content_rule_depends_on_surrounding_strokes(text_rows, box, expected_rule):
    image, shape = Image.new("L", SIZE, 255), Image.new("L", SIZE)
    ImageDraw.Draw(shape).rectangle(box, 255)
    image.paste(215, mask=shape)
    for y in range(*text_rows, 20):
        ImageDraw.Draw(image).text((10, y), "Total amount due 10,912.69 " * 3, 0, pages.load_font(15))
    planar_image = np.stack([np.asarray(image, np.float32) / 255] * 3)
    strokes = PageStrokes(PageBackground.from_image(planar_image).normalize(planar_image))
    color_delta = np.full(3, 40 / 255)
    evidence = strokes.collect_evidence(np.asarray(shape.reduce(4)) > 127, color_delta)
    assert evidence.find_content_rule(False, color_delta) == expected_rule


def test_pale_icon_that_fills_image_is_not_removed(remover):
    image = Image.new("RGB", (160, 160), "white")
    ImageDraw.Draw(image).regular_polygon((80, 85, 78), 5, fill=(255, 236, 168))
    assert remover.clean(image).marks == []


@pytest.mark.parametrize(("strength", "status"), [(1, "cleaned"), (0.35, "partial"), (0, "unchanged")])
def test_report_status_follows_verification(remover, sample, monkeypatch, tmp_path, strength, status):
    restored = np.asarray(Image.blend(sample.marked, sample.clean, strength))
    replace_restorer(monkeypatch, restored)
    sample.marked.save(tmp_path / "input.png")
    report = remover.remove(tmp_path / "input.png", tmp_path / "output.png")
    (mark,) = report.marks if strength else report.left
    assert (report.status, mark.remains) == (status, strength < 1)


def test_remaining_ink_counts_unremoved_half_of_stamp_but_not_text(sample):
    coverage = pages.create_seal_mask(sample.clean.size, (0.5, 0.3))
    marked, result = np.asarray(pages.multiply_mark(sample.clean, coverage)), np.array(sample.clean)
    mask = dilate_mask(np.asarray(coverage.reduce(4)) > 0, 5)
    assert measure_remaining_ink(marked, result, mask, WHITE_BACKGROUND) < 0.02
    result[:, : result.shape[1] // 2] = marked[:, : result.shape[1] // 2]
    assert 0.3 < measure_remaining_ink(marked, result, mask, WHITE_BACKGROUND) < 0.6


def test_mark_that_kept_object_also_paints_is_doubtful(sample):
    context, page = (
        PipelineContext(Options(), LazyModel(None, "cpu", 1)),
        RasterPage(1, np.asarray(sample.marked), None),
    )
    (decision,) = process_page(page, replace(context, detect_only=True)).decisions
    layer = context.create_mark(1, decision.mark.box, "stamp", "object", 0.6, is_doubtful=True)
    result = process_page(page, context, [layer])
    assert decision.is_selected and result.pixels is None and result.decisions[0].mark.doubtful


@pytest.mark.parametrize("is_protected", [False, True])
def test_stamp_remains_if_guard_protected_much_of_it(model, sample, monkeypatch, is_protected):
    coverage = pages.create_seal_mask(sample.clean.size)
    marked = np.asarray(pages.multiply_mark(sample.clean, coverage))
    restoration = Restoration(np.asarray(sample.clean), (np.asarray(coverage) > 0) & is_protected)
    monkeypatch.setattr(verification, "restore_marks", lambda *_: restoration)
    page, detection = detect_single_mark(model, marked)
    assert remove_marks(model, marked, page, [detection])[1][detection].remains == is_protected
