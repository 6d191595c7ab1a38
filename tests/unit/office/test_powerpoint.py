import io

import office_files as office
import pptx
import pytest
from pptx.oxml.ns import qn
from pptx.util import Inches

from fewrnet import Options

MARK_BYTES = office.MARK_TEXT.encode()


def clean_presentation(remover, tmp_path, presentation, **options):
    presentation.save(tmp_path / "input.pptx")
    return remover.remove(tmp_path / "input.pptx", tmp_path / "output.pptx", Options(**options), overwrite=True)


def read_texts(path):
    return [[shape.text for shape in slide.shapes if shape.text] for slide in pptx.Presentation(path).slides]


@pytest.mark.parametrize(
    ("style", "slide_count", "expected"),
    [
        ({}, 1, "removed"),
        ({"rotation": 0}, 3, "removed"),
        ({"opacity": 1}, 3, "removed"),
        ({"rotation": 0}, 1, "doubtful"),
        ({"opacity": 1}, 1, "doubtful"),
        ({"rotation": 0, "bounds": (0, 0, 2, 1)}, 3, "doubtful"),
        ({"rotation": 0, "opacity": 1}, 3, "content"),
        ({"rotation": 270, "opacity": 1, "size": 14}, 3, "content"),
        ({"rotation": 0, "size": 10, "bounds": (0, 7, 4, 0.3)}, 3, "content"),
    ],
)
def test_text_box_needs_several_signs_to_be_removed(remover, tmp_path, style, slide_count, expected):
    presentation = office.create_pptx()
    for slide in list(presentation.slides)[:slide_count]:
        office.add_text_box(slide.shapes, **style)
    report = clean_presentation(remover, tmp_path, presentation)
    assert ("removed" if report.marks else "doubtful" if report.left else "content") == expected
    assert bool(office.find_parts_containing(report.output, MARK_BYTES)) is (expected != "removed")


def test_grouped_tiles_are_one_mark(remover, tmp_path):
    presentation = office.create_pptx()
    group = presentation.slides[0].shapes.add_group_shape()
    for index in range(9):
        office.add_text_box(group.shapes, bounds=(index % 3 * 3, index // 3 * 2.5, 2, 0.4), size=14, rotation=0)
    group.rotation = 30
    report = clean_presentation(remover, tmp_path, presentation)
    assert len(report.marks) == 1
    assert office.find_parts_containing(report.output, MARK_BYTES) == []


def test_master_mark_is_removed_from_all_slides_or_none(remover, tmp_path):
    presentation = office.create_pptx()
    for template in (presentation.slide_master, presentation.slide_layouts[5]):
        office.move_shape(office.add_text_box(presentation.slides[0].shapes), template)
    report = clean_presentation(remover, tmp_path, presentation)
    assert [(mark.page, mark.group) for mark in report.marks] == [(page, report.marks[0].group) for page in (1, 2, 3)]
    assert office.find_parts_containing(report.output, MARK_BYTES) == []
    for options in ({"keep": [report.marks[1].id]}, {"pages": "1"}, {"protect": [(2, (0.4, 0.4, 0.6, 0.6))]}):
        result = clean_presentation(remover, tmp_path, presentation, **options)
        assert (result.status, result.marks) == ("unchanged", [])
        assert "on a master or layout" in result.notes[0]


def test_slide_marks_follow_the_page_selection(remover, tmp_path):
    presentation = office.create_pptx()
    for slide in presentation.slides:
        office.add_text_box(slide.shapes)
    report = clean_presentation(remover, tmp_path, presentation, pages="2-")
    assert read_texts(report.output) == [["Slide 1", office.MARK_TEXT], ["Slide 2"], ["Slide 3"]]


@pytest.mark.parametrize(
    "options", [{"text": [office.MARK_TEXT]}, {"erase": [(1, (0, 0.9, 0.5, 1))]}, {"region": (0, 0.9, 0.5, 1)}]
)
def test_options_select_an_ordinary_text_box(remover, tmp_path, options):
    presentation = office.create_pptx(1)
    for text, left in ((office.MARK_TEXT, 0.2), ("Footer", 6)):
        shapes = presentation.slides[0].shapes
        office.add_text_box(shapes, text=text, bounds=(left, 7, 3, 0.3), size=10, rotation=0, opacity=1)
    assert read_texts(clean_presentation(remover, tmp_path, presentation, **options).output) == [["Slide 1", "Footer"]]


@pytest.mark.parametrize(("bounds", "is_removed"), [((3, 1, 4, 5), True), ((0, 0, 10, 7.5), False)])
def test_faded_image_is_removed_unless_it_is_the_backdrop(remover, tmp_path, bounds, is_removed):
    presentation, image = office.create_pptx(), office.create_lettering(0)
    for slide in presentation.slides:
        (blip,) = slide.shapes.add_picture(io.BytesIO(image), *map(Inches, bounds))._element.xpath(".//a:blip")
        blip.append(blip.makeelement(qn("a:lum"), bright="70000", contrast="-70000"))
    report = clean_presentation(remover, tmp_path, presentation)
    assert len(report.marks if is_removed else report.left) == 3
    assert bool(office.find_parts_containing(report.output, image)) is not is_removed
