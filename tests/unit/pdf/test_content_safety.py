"""Content that resembles a mark is kept, and files that viewers open are accepted."""

import math

import numpy as np
import pages
import pdfs
import pikepdf
import pytest
from pdfs import SLANTED, add_page, create_body, create_form
from pikepdf import Dictionary, Name
from PIL import Image

from fewrnet import errors
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.content.streams import ContentReader
from fewrnet.pdf.editing import content as content_editing
from fewrnet.pdf.editing.verification import describe_encoding, sample_pages
from fewrnet.pdf.image_codec import DecodedImage
from fewrnet.pdf.rendering import PdfRenderer

CAPTION = b"BT /Body 9 Tf 70 60 Td (Shoreline) Tj ET "
LABEL = b"/Artifact <</Subtype /Watermark>> BDC %b EMC "


def create_layer(pdf, name):
    return pdf.make_indirect(Dictionary(Type=Name.OCG, Name=name))


@pytest.mark.parametrize(
    ("name", "is_mark"),
    [("Watermark", True), ("PDF Water Mark 2", True), ("High Water Mark", False), ("Watermark notes", False)],
)
def test_layer_is_label_only_if_whole_name_matches(pdf, remove_marks, name, is_mark):
    add_page(pdf, create_body() + b"/OC /L BDC %b EMC" % CAPTION, Properties=Dictionary(L=create_layer(pdf, name)))
    assert bool(remove_marks().marks) == is_mark


@pytest.mark.parametrize(
    ("create_entries", "is_mark"),
    [
        (lambda mark, other: {"OCGs": [mark]}, True),
        (lambda mark, other: {"OCGs": [mark, other], "P": Name.AllOn}, True),
        (lambda mark, other: {"VE": [Name.And, mark, other]}, True),
        (lambda mark, other: {"OCGs": [mark, other]}, False),
        (lambda mark, other: {"OCGs": mark, "P": Name.AnyOff}, False),
        (lambda mark, other: {"OCGs": [mark], "VE": [Name.Not, mark]}, False),
    ],
)
def test_content_shown_with_watermark_layer_off_is_kept(pdf, remove_marks, create_entries, is_mark):
    entries = create_entries(create_layer(pdf, "Watermark"), create_layer(pdf, "Notes"))
    properties = Dictionary(L=Dictionary(Type=Name.OCMD, **entries))
    add_page(pdf, create_body() + b"/OC /L BDC %b EMC" % CAPTION, Properties=properties)
    assert bool(remove_marks().marks) == is_mark


def test_redaction_stamp_with_appearance_states_is_kept(pdf, remove_marks):
    states = Dictionary(Off=create_form(pdf, b""), On=create_form(pdf, b"70 600 200 40 re f"))
    stamp = Dictionary(Subtype=Name.Stamp, Name=Name.Final, Rect=[0, 0, 595, 842], AS=Name.On, AP=Dictionary(N=states))
    add_page(pdf, create_body()).Annots = [stamp]
    assert remove_marks().status == "unchanged"


def test_translucent_layer_of_illustration_is_kept(pdf, remove_marks):
    star = b"100 250 m 300 600 l 500 250 l 100 480 l 500 480 l h "
    add_page(pdf, b"q /Faint gs 1 0 0 rg %b f Q 3 w %b S" % (star, star))
    assert remove_marks().status == "unchanged"


def test_pale_shadow_of_heading_is_kept(pdf, remove_marks):
    heading = b"BT /Mark 60 Tf %b g %d %d Td (Draft budget) Tj ET "
    add_page(pdf, heading % (b".8", 122, 418) + heading % (b"0", 120, 420))
    assert remove_marks().status == "unchanged"


def test_translucent_icons_among_text_are_kept(pdf, remove_marks):
    icon = pdfs.create_image(pdf, Image.new("RGB", (8, 8), "blue"))
    row = b"q /Faint gs 20 0 0 20 %d %d cm /I Do Q BT /Body 11 Tf %d %d Td (Item) Tj ET "
    content = b"".join(row % (x, y, x + 5, y + 5) for x in (60, 500) for y in (100, 400, 700))
    for _ in range(2):
        add_page(pdf, content, XObject=Dictionary(I=icon))
    assert remove_marks().status == "unchanged"


def test_image_in_strips_is_removed_whole(pdf, remove_marks):
    mask = pages.create_diagonal_mask((400, 560))
    strips = {
        f"/S{row}": pdfs.create_image(
            pdf,
            Image.new("RGB", (400, 140), "blue"),
            SMask=pdfs.create_image(pdf, mask.crop((0, 140 * row, 400, 140 * row + 140)).point(lambda v: v * 0.3)),
        )
        for row in range(4)
    }
    content = b"".join(b"q 400 0 0 140 98 %d cm /S%d Do Q " % (560 - 140 * row, row) for row in range(4))
    add_page(pdf, create_body(), content, XObject=Dictionary(strips))
    report = remove_marks()
    assert len(report.marks) == 1 and b"/Image" not in pdfs.read_all_objects(report.output)


def test_pattern_color_space_outlasts_removed_pattern(pdf, remove_marks):
    cell = create_form(pdf, SLANTED)
    cell.PatternType, cell.PaintType, cell.TilingType, cell.XStep, cell.YStep = 1, 1, 1, 595, 842
    ramp = Dictionary(FunctionType=2, Domain=[0, 1], N=1, C0=[1, 0, 0], C1=[0, 0, 1])
    shading = Dictionary(ShadingType=2, ColorSpace=Name.DeviceRGB, Coords=[0, 0, 595, 0], Function=ramp)
    content = b"q /Pattern cs " + LABEL % b"/P scn 0 100 595 700 re f" + b"/G scn 0 0 595 50 re f Q " + create_body()
    add_page(pdf, content, Pattern=Dictionary(P=cell, G=Dictionary(PatternType=2, Shading=shading)))
    objects = pdfs.read_all_objects(remove_marks().output)
    assert b"SPECIMEN" not in objects and b"0 g" not in objects


def test_change_inside_box_of_mark_fails_verification(pdf, remove_marks, monkeypatch):
    monkeypatch.setattr(content_editing, "_format_side_effects", lambda element, keep_advance: b"ET Q 1 g q BT")
    add_page(pdf, SLANTED + b"BT /Body 6 Tf 280 370 Td (42) Tj ET")
    report = remove_marks()
    assert (report.status, len(report.left)) == ("unchanged", 1)


@pytest.mark.parametrize(("content", "expected_count"), [(create_body() + SLANTED, 10), (SLANTED + create_body(), 14)])
def test_only_isolated_repeated_edits_are_sampled(pdf, remove_marks, monkeypatch, content, expected_count):
    verified_pages = set()
    monkeypatch.setattr(PdfRenderer, "list_objects", lambda _, page_number: verified_pages.add(page_number) or [])
    for _ in range(14):
        add_page(pdf, content)
    assert (len(remove_marks().marks), len(verified_pages)) == (14, expected_count)


def test_scans_are_sampled_for_each_encoding(pdf):
    def describe_scan(image):
        page = add_page(pdf, b"595 0 0 842 0 0 cm /I Do", XObject=Dictionary(I=image))
        return describe_encoding(PageContent.read(page.obj, 1, ContentReader()).elements)

    gray = Image.new("L", (8, 8))
    images = [pdfs.create_image(pdf, gray) for _ in range(5)] + [pdfs.create_image(pdf, gray, "JPEG")]
    images += [pdfs.create_image(pdf, gray, SMask=images[0])] * 4
    encodings = dict(enumerate(map(describe_scan, images), 1))
    assert sample_pages(dict.fromkeys(encodings, ()), encodings) == [1, 2, 3, 6, 7, 8, 9, 10]


def test_recursive_form_is_accepted(pdf, remove_marks):
    form = create_form(pdf, CAPTION + b"/F Do")
    form.Resources.XObject = Dictionary(F=form)
    add_page(pdf, create_body() + b"/F Do " + SLANTED, XObject=Dictionary(F=form))
    assert [mark.text for mark in remove_marks().marks] == ["SPECIMEN"]


@pytest.mark.parametrize(
    "image",
    [
        b"/W 2 /H 2 /BPC 8 /CS /G ID abcdEI",
        b"/W 16 /H 1 /BPC 8 /CS /G ID a EI (((((((((((\nEI",
        b"/W 2 /H 2 /BPC 8 /CS /G /F /AHx ID 00ff00ff>EI",
        b"/W 2 /H 2 /BPC 8 /CS /G /F /RL ID \x03abcd\x80EI",
    ],
)
def test_mark_after_inline_image_is_found(pdf, remove_marks, image):
    add_page(pdf, create_body() + b"q 9 0 0 9 9 9 cm BI %b Q " % image + SLANTED)
    assert [mark.text for mark in remove_marks().marks] == ["SPECIMEN"]


def test_overflowing_number_is_ignored(pdf, remove_marks):
    add_page(pdf, create_body() + SLANTED.replace(b"150", b"9" * 400) + SLANTED.replace(b" 90 ", b" 80 "))
    assert all(np.isfinite(mark.box).all() for mark in remove_marks().all_marks)


def test_usage_rights_count_as_signature(pdf, remove_marks):
    add_page(pdf, create_body() + SLANTED)
    pdf.Root.Perms = Dictionary(UR3=Dictionary(Type=Name.Sig))
    with pytest.raises(errors.SignedError):
        remove_marks()


def test_encrypted_attachments_need_password_only_for_changes(pdf, tmp_path, remover):
    add_page(pdf, create_body() + SLANTED)
    secrets = {key: bytes(length) for key, length in (("O", 48), ("U", 48), ("OE", 32), ("UE", 32), ("Perms", 16))}
    filters = Dictionary(StdCF=Dictionary(CFM=Name.AESV3, AuthEvent=Name.EFOpen))
    pdf.trailer.Encrypx = pdf.make_indirect(
        Dictionary(Filter=Name.Standard, V=5, R=6, P=-4, Length=256, CF=filters, StmF=Name.Identity, **secrets)
    )
    pdf.save(path := tmp_path / "input.pdf")
    path.write_bytes(path.read_bytes().replace(b"/Encrypx", b"/Encrypt"))
    with pytest.raises(pikepdf.PasswordError):
        pikepdf.open(path)
    assert [mark.text for mark in remover.inspect(path)] == ["SPECIMEN"]
    with pytest.raises(errors.LockedError):
        remover.remove(path)


def test_undecodable_scan_makes_result_partial(pdf, remove_marks):
    scan = pdfs.create_image(pdf, Image.fromarray(np.zeros((200, 200, 3), np.uint8)))
    scan.ColorSpace = [Name.Lab, Dictionary(WhitePoint=[1, 1, 1])]
    add_page(pdf, b"595 0 0 842 0 0 cm /I Do", XObject=Dictionary(I=scan))
    report = remove_marks()
    assert report.status == "partial" and "/Lab" in report.notes[0]


def test_indirect_names_are_resolved(pdf):
    image = pdfs.create_image(pdf, Image.new("RGB", (4, 4), "red"))
    for key in ("/ColorSpace", "/Filter"):
        image[key] = pdf.make_indirect(Name(str(image[key])))
    assert DecodedImage.from_xobject(pdf, image).raster.pixels[0, 0].tolist() == [255, 0, 0]


def test_word_cloud_is_kept_and_keyword_over_it_is_removed(pdf, remove_marks):
    words = b"".join(
        b"q .7 g %.3f %.3f %.3f %.3f 250 400 cm BT /Body 60 Tf (harbour) Tj ET Q "
        % (math.cos(angle), math.sin(angle), -math.sin(angle), math.cos(angle))
        for angle in (0.3 + 0.06 * index for index in range(16))
    )
    add_page(pdf, words + CAPTION + SLANTED)
    assert [mark.text for mark in remove_marks().marks] == ["SPECIMEN"]


def test_resource_names_need_not_be_utf_8(pdf, remove_marks):
    name = "/水印".encode("gbk")
    key = name.decode("utf-8", "surrogateescape")
    form = create_form(pdf, create_body() + SLANTED)
    page = add_page(pdf, name + b" Do", XObject=Dictionary())
    page.Resources.XObject[key], page.Resources[key], form[key] = form, 1, 1
    report = remove_marks()
    assert [mark.text for mark in report.marks] == ["SPECIMEN"]
    assert b"SPECIMEN" not in pdfs.read_all_objects(report.output) and pdfs.extract_page_texts(report.output)[0]
