"""Banners, groups, and the options that select objects by a box, a color or their text."""

import pdfs
import pytest
from pdfs import SLANTED, add_page, create_body, create_link
from pikepdf import Dictionary
from PIL import Image

HEADER = b"BT /Body 9 Tf 70 800 Td (Annual report) Tj ET "
PAGE_NUMBER = b"BT /Body 9 Tf 520 40 Td (7) Tj ET "
BODY = HEADER + create_body(rows=30) + PAGE_NUMBER
FOOTER = b"BT /Body 9 Tf 70 40 Td (Property of Ada) Tj ET "
FOOTER_BOX = (0.1, 0.93, 0.5, 0.97)
BADGE = b"q 90 0 0 20 480 10 cm /I Do Q"


def add_pages(pdf, *contents):
    badge = pdfs.create_image(pdf, Image.effect_noise((45, 10), 80))
    return [add_page(pdf, *contents, XObject=Dictionary(I=badge)) for _ in range(2)]


def assert_only_body_remains(report, tmp_path, content=BODY):
    expected = pdfs.render_with_pdfium(pdfs.write_pdf(tmp_path / "expected.pdf", content))[0]
    assert report.status == "cleaned"
    assert all((page == expected).all() for page in pdfs.render_with_pdfium(report.output))


@pytest.mark.parametrize(
    "contents",
    [
        (BODY, b"q BT /Mark 8 Tf 70 20 Td (Property of Ada) Tj 0 -9 Td (All rights reserved) Tj ET 66 6 150 24 re S Q"),
        (BODY + b"1 0 0 rg BT /Body 9 Tf 70 825 Td (Evaluation only) Tj ET",),
        (BODY + b"BT /Mark 9 Tf 0 1 -1 0 20 300 Tm (Repository 2027.01234) Tj ET",),
        (BODY, BADGE),
    ],
    ids=["framed lines", "notice", "sideways", "badge"],
)
def test_banner_is_listed_and_removed_by_kind(pdf, remove_marks, tmp_path, contents):
    add_pages(pdf, *contents)
    report = remove_marks()
    assert report.status == "unchanged" and [(mark.kind, mark.page) for mark in report.left] == [
        ("banner", 1),
        ("banner", 2),
    ]
    assert report.left[0].group == report.left[1].group
    assert_only_body_remains(remove_marks(kind="banner"), tmp_path)


def test_linked_badge_is_removed_with_its_link(pdf, remove_marks):
    for page in add_pages(pdf, BODY + BADGE):
        page.Annots = [create_link(pdf, [480, 10, 570, 30], "x:vendor")]
    assert b"x:vendor" not in pdfs.read_all_objects(remove_marks(kind="banner").output)


@pytest.mark.parametrize(
    "contents",
    [
        (BODY + FOOTER,),
        (BODY + FOOTER.replace(b"/Body", b"/Mark"),),
        (BODY, b"BT /Mark 9 Tf 270 20 Td (Page 1 of 2) Tj ET"),
        (BADGE, BODY),
        (BODY, b"/Artifact <</Subtype /Footer>> BDC BT /Mark 9 Tf 70 20 Td (Created by the board) Tj ET EMC"),
    ],
    ids=["footer", "bold footer", "page number", "letterhead", "labeled footer"],
)
def test_page_template_is_not_banner(pdf, remove_marks, contents):
    add_pages(pdf, *contents)
    assert remove_marks().left == []


def test_outlined_mark_has_one_group_whatever_its_coordinates(pdf, remove_marks):
    for x in (100, 103, 200):
        add_page(pdf, BODY + b"/Watermark BMC /Faint gs %d 300 m 400 500 l 300 310 l 400 100 l f EMC" % x)
    groups = [mark.group for mark in remove_marks().marks]
    assert groups == groups[:1] * 3


def test_keep_accepts_group(pdf, remove_marks):
    add_pages(pdf, BODY + SLANTED)
    assert remove_marks(keep=remove_marks().marks[1].group).status == "unchanged"


@pytest.mark.parametrize(
    "options",
    [{"region": FOOTER_BOX}, {"also": [("1-", FOOTER_BOX)]}, {"erase": [("1-", FOOTER_BOX)]}, {"text": "of ada"}],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("shares_operator", [False, True])
def test_option_removes_unlisted_footer_and_keeps_page_number(pdf, remove_marks, tmp_path, options, shares_operator):
    if shares_operator:
        add_pages(pdf, create_body(rows=30) + b"BT /Body 9 Tf 70 40 Td [(Property of Ada) -40000 (7)] TJ ET")
        texts = pdfs.extract_page_texts(remove_marks(**options).output)
        assert all("Ada" not in text and text.endswith("7") for text in texts)
    else:
        add_pages(pdf, BODY + FOOTER)
        assert_only_body_remains(remove_marks(**options), tmp_path)


def test_region_keeps_body_text_and_erase_does_not(pdf, remove_marks):
    add_pages(pdf, BODY)
    box = (0.05, 0.3, 0.95, 0.4)
    assert remove_marks(region=box).status == "unchanged"
    (mark,) = remove_marks(erase=[(2, box)]).marks
    assert (mark.page, mark.method, mark.content_may_be_missing) == (2, "erase", True)


def test_erase_keeps_redaction_over_text_outside_box(pdf, remove_marks):
    add_pages(pdf, BODY + b"100 600 60 14 re f")
    assert remove_marks(erase=[(1, (0.15, 0.26, 0.3, 0.3))]).status == "unchanged"


def test_color_removes_objects_of_that_color(pdf, remove_marks, tmp_path):
    add_pages(pdf, BODY + b"1 0 0 rg 1 0 0 RG BT /Body 14 Tf 200 500 Td (Checked) Tj ET 190 490 80 30 re S")
    assert_only_body_remains(remove_marks(color="FA0505"), tmp_path)


def test_protect_leaves_only_object_that_it_touches(pdf, remove_marks):
    add_pages(pdf, BODY + SLANTED)
    report = remove_marks(protect=[(1, (0.45, 0.5, 0.55, 0.6)), (2, (0.2, 0.3, 0.3, 0.4))])
    assert ([mark.page for mark in report.left], [mark.page for mark in report.marks]) == ([1], [2])
