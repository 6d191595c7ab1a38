import io
import re

import docx
import numpy as np
import office_files as office
import pytest
from docx.shared import Inches
from PIL import Image, PngImagePlugin

from fewrnet import Options
from fewrnet.formats.metadata import LAYER_NOTE

MARK_BYTES = office.MARK_TEXT.encode()


def clean_document(remover, tmp_path, document, options=None):
    document.save(tmp_path / "input.docx")
    return remover.remove(tmp_path / "input.docx", tmp_path / "output.docx", options)


@pytest.mark.parametrize("shape", [office.WORD_ART, office.TEXT_BOX_WITH_FALLBACK], ids=["vml", "drawingml"])
def test_text_watermark_is_deleted_and_other_parts_keep_their_bytes(remover, tmp_path, shape):
    report = clean_document(remover, tmp_path, office.create_docx(shape))
    assert [(mark.text, mark.method) for mark in report.marks] == [(office.MARK_TEXT, "object")]
    assert office.find_parts_containing(report.output, MARK_BYTES) == []
    assert docx.Document(report.output).sections[0].header.paragraphs[0].text == "Quarterly report"
    before, after = office.read_parts(report.input), office.read_parts(report.output)
    assert {name for name in before | after if before.get(name) != after.get(name)} == {
        "word/header1.xml",
        "[Content_Types].xml",
        "_rels/.rels",
        "docProps/custom.xml",
        "docProps/thumbnail.jpeg",
    }
    assert "docProps/thumbnail.jpeg" not in after
    assert b"removed by fewrnet" in after["docProps/custom.xml"]


def test_shape_type_stays_while_another_shape_uses_it(remover, tmp_path):
    title = '<w:pict><v:shape id="title" type="#_x0000_t136"><v:textpath string="Newsletter"/></v:shape></w:pict>'
    report = clean_document(remover, tmp_path, office.create_docx(office.WORD_ART, title))
    header = office.read_parts(report.output)["word/header1.xml"]
    assert (b"shapetype" in header, b"Newsletter" in header, MARK_BYTES in header) == (True, True, False)


@pytest.mark.parametrize(
    ("level", "effect", "is_removed"),
    [(0, 'gain="19661f" blacklevel="22938f"', True), (200, "", True), (0, "", False)],
    ids=["washed_out", "pale", "letterhead"],
)
def test_image_watermark_is_removed_only_if_it_is_pale(remover, tmp_path, level, effect, is_removed):
    document, image = office.create_docx(), office.create_lettering(level)
    office.add_header_image(document, image, effect)
    report = clean_document(remover, tmp_path, document)
    assert (len(report.marks), len(report.left)) == (is_removed, not is_removed)
    assert bool(office.find_parts_containing(report.output, image)) is not is_removed


def test_image_stays_if_the_header_also_shows_it_as_a_logo(remover, tmp_path):
    document, image = office.create_docx(), office.create_lettering(200)
    office.add_header_image(document, image)
    document.sections[0].header.paragraphs[0].add_run().add_picture(io.BytesIO(image), height=Inches(0.3))
    report = clean_document(remover, tmp_path, document)
    header = docx.Document(report.output).sections[0].header
    (relationship_id,) = header._element.xpath(".//a:blip/@r:embed")
    assert header.part.related_parts[relationship_id].blob == image
    assert len(report.marks) == 1


def test_unmarked_document_is_copied_byte_for_byte(remover, tmp_path):
    report = clean_document(remover, tmp_path, office.create_docx())
    assert (report.status, report.output.read_bytes()) == ("unchanged", report.input.read_bytes())


def test_embedded_scans_are_cleaned_and_can_be_kept_by_id(remover, tmp_path, sample):
    document = office.create_docx()
    for mode in ("RGB", "L"):
        document.add_picture(io.BytesIO(office.encode_png(sample.marked.convert(mode))), width=Inches(6))
    document.save(tmp_path / "input.docx")
    _, kept_mark = remover.inspect(tmp_path / "input.docx")
    report = remover.remove(tmp_path / "input.docx", options=Options(keep=[kept_mark.id]))
    parts = office.read_parts(report.output)
    cleaned, kept = (Image.open(io.BytesIO(parts[f"word/media/image{number}.png"])) for number in (1, 2))
    sample.assert_removed(sample.marked, cleaned)
    assert np.array_equal(kept, sample.marked.convert("L"))


def test_scan_is_decoded_once_and_its_notes_are_reported(remover, tmp_path, sample, monkeypatch):
    (info := PngImagePlugin.PngInfo()).add_text("mxfile", "a diagram")
    sample.marked.save(scan := io.BytesIO(), "PNG", pnginfo=info)
    (document := office.create_docx()).add_picture(scan, width=Inches(6))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", None)  # The PNG backend does not use Pillow.
    report = clean_document(remover, tmp_path, document)
    assert (report.status, report.notes) == ("cleaned", [LAYER_NOTE])


def test_truncated_scan_makes_result_partial(remover, tmp_path, sample):
    (document := office.create_docx()).add_picture(io.BytesIO(office.encode_png(sample.marked)), width=Inches(6))
    document.save(path := tmp_path / "input.docx")
    parts = office.read_parts(path)
    parts["word/media/image1.png"] = parts["word/media/image1.png"][:5000]
    report = remover.remove(office.write_parts(path, parts))
    assert report.status == "partial" and "image1.png" in report.notes[0]


def test_property_that_repeats_the_watermark_is_deleted(remover, tmp_path):
    parts = office.read_parts(clean_document(remover, tmp_path, office.create_docx(office.WORD_ART)).output)
    properties = "".join(
        f'<property pid="{number}" name="{name}"><vt:lpwstr>{office.MARK_TEXT}</vt:lpwstr></property>'
        for number, name in enumerate(("ClassificationWatermarkText", "Client"), 5)
    )
    parts["docProps/custom.xml"] = parts["docProps/custom.xml"].replace(b"<property", f"{properties}<property".encode())
    parts["word/header1.xml"] = office.read_parts(tmp_path / "input.docx")["word/header1.xml"]
    output_parts = office.read_parts(remover.remove(office.write_parts(tmp_path / "labeled.docx", parts)).output)
    assert re.findall(rb'name="(\w+)"', output_parts["docProps/custom.xml"]) == [
        b"Client",
        b"fewrnet",
    ]
