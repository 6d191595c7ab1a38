import pages
import pdfs
import pikepdf
import pytest
from pdfs import SLANTED, add_page, create_body, create_form, write_pdf
from pikepdf import Array, Dictionary, Name
from PIL import Image

import fewrnet
from fewrnet import Options
from fewrnet.formats.xmp import NOTE
from fewrnet.pdf.editing import content as content_editing

BEGIN_WATERMARK = b"/Artifact <</Type /Pagination /Subtype /Watermark /Contents (SPECIMEN)>> BDC "
SMALL_TEXT = b"q BT /Mark 9 Tf 40 20 Td (SPECIMEN) Tj ET Q "


@pytest.fixture
def input_path(tmp_path):
    return tmp_path / "marked.pdf"


def assert_output_equals(input_path, *expected_pages, options=None):
    report = fewrnet.remove(input_path, options=options)
    pdfs.assert_same_content(report.output, write_pdf(input_path.with_name("expected.pdf"), *expected_pages))
    assert report.notes == []
    return report


@pytest.mark.parametrize(
    "marked",
    [
        SLANTED + create_body(),
        create_body() + SLANTED,
        create_body() + SLANTED.replace(b"/Faint gs", b"1 0 0 rg"),
        b"q .85 g BT /Mark 90 Tf .707 .707 -.707 .707 150 200 Tm [(SPE)10(CIMEN)] TJ ET Q " + create_body(),
        create_body() + b"q /Faint gs BT /Mark 70 Tf 110 400 Td <53504543494D454E> Tj ET Q",
        create_body()
        + b"".join(
            b"q /Faint gs BT /Mark 14 Tf .87 .5 -.5 .87 %d %d Tm (SPECIMEN) Tj ET Q " % (x, y)
            for x in (30, 230, 430)
            for y in (50, 350, 700)
        ),
        create_body() + BEGIN_WATERMARK + SMALL_TEXT + b"EMC",
        b"q " + BEGIN_WATERMARK + SMALL_TEXT + b"Q EMC " + create_body(),
    ],
    ids=["under", "over", "opaque", "pale", "upright", "tiled", "labelled", "q crosses BDC"],
)
def test_text_mark_is_removed_with_its_resources(input_path, marked):
    report = assert_output_equals(write_pdf(input_path, marked), create_body())
    assert [(mark.method, mark.text, mark.page) for mark in report.marks] == [("object", "SPECIMEN", 1)]
    objects = pdfs.dump_objects(report.output)
    assert b"SPECIMEN" not in objects and b"Helvetica-Bold" not in objects
    assert objects.count(NOTE.encode()) == 1
    assert fewrnet.inspect(report.output) == []


def test_graphics_state_set_by_mark_is_preserved(input_path):
    state_operators = b"0 0 1 rg 1 0 0 1 30 -20 cm 0 0 300 842 re W %b BT /Body 20 Tf 25 TL 100 800 Td %b "
    rest = b"(follows) ' ET " + create_body()
    marked = BEGIN_WATERMARK + b"/Faint gs " + state_operators % (b"n", b'3 1 (SPECIMEN) "') + b"EMC " + rest
    assert_output_equals(
        write_pdf(input_path, marked), b"/Faint gs " + state_operators % (b"n", b"3 Tw 1 Tc T*") + rest
    )


def test_operator_may_span_two_streams(input_path):
    with pikepdf.new() as pdf:
        head, tail = SLANTED.split(b" Tj")
        add_page(pdf, create_body() + head, b"Tj" + tail)
        pdf.save(input_path)
    assert_output_equals(input_path, create_body())


def test_mark_in_shared_form_is_removed_from_selected_pages(input_path):
    with pikepdf.new() as pdf:
        shared = create_form(pdf, b"/Inner Do", XObject=Dictionary(Inner=create_form(pdf, create_body() + SLANTED)))
        for _ in range(3):
            add_page(pdf, b"/All Do", XObject=Dictionary(All=shared))
        pdf.save(input_path)
    assert_output_equals(
        input_path, create_body(), create_body() + SLANTED, create_body(), options=Options(pages="1,3")
    )
    objects = pdfs.dump_objects(fewrnet.remove(input_path, overwrite=True).output)
    assert b"SPECIMEN" not in objects
    assert objects.count(create_body()[40:100]) == 1


def test_pattern_keeps_body_when_mark_is_removed(input_path):
    def write_pattern_pdf(path, cell):
        with pikepdf.new() as pdf:
            pattern = pdf.make_stream(
                cell,
                PatternType=1,
                PaintType=1,
                TilingType=1,
                BBox=[0, 0, 595, 842],
                XStep=595,
                YStep=842,
                Resources=pdfs.create_resources(pdf),
            )
            add_page(pdf, b"/Pattern cs /P scn 0 0 595 842 re f", Pattern=Dictionary(P=pattern))
            pdf.save(path)
        return path

    output = fewrnet.remove(write_pattern_pdf(input_path, SLANTED + create_body())).output
    pdfs.assert_same_content(output, write_pattern_pdf(input_path.with_name("expected.pdf"), create_body()))
    assert b"SPECIMEN" not in pdfs.dump_objects(output)


def test_tiling_pattern_of_small_text_is_removed(input_path):
    with pikepdf.new() as pdf:
        cell = b"/Faint gs BT /Mark 16 Tf .87 .5 -.5 .87 20 20 Tm (SPECIMEN) Tj ET"
        pattern = pdf.make_stream(
            cell,
            PatternType=1,
            PaintType=1,
            TilingType=1,
            BBox=[0, 0, 130, 100],
            XStep=130,
            YStep=100,
            Resources=pdfs.create_resources(pdf),
        )
        add_page(pdf, create_body() + b"q /Pattern cs /P scn 0 0 595 842 re f Q", Pattern=Dictionary(P=pattern))
        pdf.save(input_path)
    report = assert_output_equals(input_path, create_body())
    assert len(report.marks) == 1 and b"/PatternType" not in pdfs.dump_objects(report.output)


def test_watermark_layer_is_removed_with_its_mark(input_path):
    with pikepdf.new() as pdf:
        layer = pdf.make_indirect(Dictionary(Type=Name.OCG, Name="Watermark"))
        pdf.Root.OCProperties = Dictionary(OCGs=[layer], D=Dictionary(Order=[layer]))
        add_page(pdf, create_body() + b"/OC /L BDC " + SMALL_TEXT + b"EMC", Properties=Dictionary(L=layer))
        pdf.save(input_path)
    assert b"/OCG" not in pdfs.dump_objects(assert_output_equals(input_path, create_body()).output)


def test_soft_masked_image_is_removed(input_path):
    with pikepdf.new() as pdf:
        mask = pdfs.create_image(pdf, pages.create_diagonal_mask((400, 560)).point(lambda level: level * 0.3))
        image = pdfs.create_image(pdf, Image.new("RGB", (400, 560), "blue"), SMask=mask)
        add_page(pdf, create_body() + b"q 595 0 0 842 0 0 cm /I Do Q", XObject=Dictionary(I=image))
        pdf.save(input_path)
    assert b"/Image" not in pdfs.dump_objects(assert_output_equals(input_path, create_body()).output)


def test_stamp_annotations_are_removed_and_signatures_are_kept(input_path):
    with pikepdf.new() as pdf:
        page = add_page(pdf, create_body())

        def create_annotation(subtype, appearance, **entries):
            entries = Dictionary(Subtype=Name(subtype), Rect=[0, 0, 595, 842], AP=Dictionary(N=appearance), **entries)
            return pdf.make_indirect(entries)

        stamp = create_annotation("/Stamp", create_form(pdf, b"1 0 0 rg " + SMALL_TEXT), Name=Name.Approved)
        pasted = pdfs.create_image(pdf, pages.create_page(20))
        page.Annots = Array(
            [
                create_annotation("/Watermark", create_form(pdf, SLANTED)),
                stamp,
                Dictionary(Subtype=Name.Popup, Parent=stamp, Rect=[0, 0, 9, 9]),
                create_annotation(
                    "/Stamp", create_form(pdf, b"300 60 m 320 99 340 20 400 70 c S"), Name=Name.Draft, NM="signature"
                ),
                create_annotation(
                    "/Stamp",
                    create_form(pdf, b"60 0 0 80 480 9 cm /I Do", XObject=Dictionary(I=pasted)),
                    NM="pasted image",
                ),
                create_annotation(
                    "/FreeText", create_form(pdf, SMALL_TEXT.replace(b"SPECIMEN", b"draft this again")), NM="note"
                ),
            ]
        )
        pdf.save(input_path)
    report = fewrnet.remove(input_path)
    assert [mark.kind for mark in report.marks] == ["watermark", "stamp"]
    with pikepdf.open(report.output) as pdf:
        assert [str(kept.NM) for kept in pdf.pages[0].Annots] == ["signature", "pasted image", "note"]
    assert b"SPECIMEN" not in pdfs.dump_objects(report.output)
    assert [mark.kind for mark in fewrnet.remove(input_path, options=Options(kind="stamp"), overwrite=True).marks] == [
        "stamp"
    ]


@pytest.mark.parametrize(
    "content",
    [
        create_body() + b"0 g 70 600 200 16 re f",
        create_body() + BEGIN_WATERMARK + b"0 g 70 600 200 16 re f 1 g BT /Mark 9 Tf 75 604 Td (REDACTED) Tj ET EMC",
        create_body() + BEGIN_WATERMARK + b"1 g 70 500 m 400 500 l 400 620 l 70 620 l h f EMC",
        create_body() + BEGIN_WATERMARK + b"q 200 0 0 40 70 600 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \0 EI Q EMC",
        BEGIN_WATERMARK + create_body() + b"EMC",
        create_body() + BEGIN_WATERMARK + b"3 Tr " + create_body(1, 2) + b"EMC",
        create_body() + BEGIN_WATERMARK.replace(b"/Watermark", b"/Footer") + b".7 g " + SMALL_TEXT + b"EMC",
        create_body() + b"q /Faint gs 1 1 0 rg 70 400 400 48 re f Q",
        b"".join(
            b"BT /Body 11 Tf .707 .707 -.707 .707 %d 770 Tm (Quarter %d) Tj ET " % (90 * n, n) for n in range(1, 6)
        )
        + create_body(),
        BEGIN_WATERMARK + b"0 0 .5 rg 0 780 595 62 re f 0 0 595 30 re f EMC " + create_body(),
        b"BT /Mark 60 Tf .6 g 130 420 Td (Annual plan) Tj ET",
        b"0 0 .3 rg 0 0 595 842 re f .9 g BT /Mark 60 Tf 130 420 Td (Draft budget) Tj ET",
    ],
    ids=[
        "redaction",
        "labelled redaction",
        "white patch",
        "image patch",
        "labelled body",
        "OCR layer",
        "footer",
        "highlight",
        "slanted headers",
        "letterhead",
        "gray title",
        "dark slide",
    ],
)
def test_content_resembling_mark_is_kept(input_path, content):
    assert fewrnet.remove(write_pdf(input_path, content)).output.read_bytes() == input_path.read_bytes()


def test_document_structure_is_preserved(input_path):
    with pikepdf.new() as pdf:
        page = add_page(pdf, b"/P <</MCID 0>> BDC " + create_body() + b"EMC " + SLANTED)
        field = pdf.make_indirect(Dictionary(Subtype=Name.Widget, FT=Name.Tx, T="name", V="Ada", Rect=[9, 9, 99, 29]))
        page.Annots = Array([field, Dictionary(Subtype=Name.Link, Rect=[0, 0, 9, 9], Dest=[page.obj, Name.Fit])])
        pdf.Root.AcroForm = Dictionary(Fields=[field])
        pdf.Root.StructTreeRoot = pdf.make_indirect(Dictionary(K=Dictionary(S=Name.P, Pg=page.obj, K=0)))
        pdf.attachments["data.csv"] = b"1,2"
        with pdf.open_outline() as outline:
            outline.root.append(pikepdf.OutlineItem("Start", 0))
        with pdf.open_metadata() as metadata:
            metadata["dc:title"], metadata["pdfaid:part"], metadata["pdfaid:conformance"] = "Survey", "2", "B"
        pdf.save(input_path)
    with pikepdf.open(input_path) as before, pikepdf.open(fewrnet.remove(input_path).output) as after:
        page = after.pages[0]
        assert after.Root.AcroForm.Fields[0].V == "Ada" and page.Annots[1].Dest[0].objgen == page.objgen
        assert after.Root.StructTreeRoot.K.Pg.objgen == page.objgen and b"/MCID 0" in page.Contents[0].read_bytes()
        assert after.attachments["data.csv"].get_file().read_bytes() == b"1,2"
        assert after.open_outline().root[0].title == "Start"
        assert (after.open_metadata().pdfa_status, after.open_metadata()["dc:title"]) == ("2B", "Survey")
        assert (dict(after.docinfo), after.pdf_version) == (dict(before.docinfo), before.pdf_version)


class TestSelection:
    FOOTER = b"BT /Body 8 Tf 70 20 Td (Downloaded by) Tj 59 0 Td (a reader on Monday) Tj ET "
    SENTENCE = b"BT /Body 11 Tf 70 100 Td (Each specimen was downloaded by hand) Tj ET "

    def test_text_option_selects_footer(self, input_path):
        write_pdf(input_path, create_body() + self.SENTENCE + self.FOOTER + SLANTED)
        report = assert_output_equals(
            input_path, create_body() + self.SENTENCE + SLANTED, options=Options(text="downloaded by")
        )
        assert [mark.text for mark in report.marks] == ["Downloaded by a reader on Monday"]

    def test_text_option_prefers_mark_to_title(self, input_path):
        title = b"BT /Body 20 Tf 70 810 Td (Specimen) Tj ET "
        write_pdf(input_path, title + create_body() + self.SENTENCE + SLANTED)
        assert_output_equals(input_path, title + create_body() + self.SENTENCE, options=Options(text="specimen"))

    def test_ids_and_regions_select_marks(self, input_path):
        labelled = BEGIN_WATERMARK + SMALL_TEXT + b"EMC "
        write_pdf(input_path, create_body() + SLANTED + labelled)
        small = min(fewrnet.inspect(input_path), key=lambda mark: mark.box[3] - mark.box[1])
        for options, left in (
            (Options(only=small.id, overwrite=True), SLANTED),
            (Options(keep=small.id, overwrite=True), labelled),
            (Options(region=(0, 0.9, 0.5, 1), overwrite=True), SLANTED),
        ):
            assert_output_equals(input_path, create_body() + left, options=options)

    def test_box_is_relative_to_displayed_page(self, input_path):
        with pikepdf.new() as pdf:
            page = add_page(pdf, create_body() + BEGIN_WATERMARK + SMALL_TEXT + b"EMC")
            page.Rotate, page.CropBox = 90, [0, 0, 400, 800]
            pdf.save(input_path)
        assert fewrnet.inspect(input_path)[0].box == pytest.approx((0.022, 0.1, 0.035, 0.218), abs=0.005)


def test_edit_failing_verification_is_reverted(input_path, monkeypatch):
    def leak_white_fill(element, keep_advance):
        return b"ET Q 1 g q BT" if element.text == "SPECIMEN" else b""

    monkeypatch.setattr(content_editing, "_format_side_effects", leak_white_fill)
    report = fewrnet.remove(
        write_pdf(input_path, SLANTED + create_body(), SLANTED.replace(b"SPECIMEN", b"SAMPLE") + create_body())
    )
    assert ([mark.page for mark in report.marks], [mark.page for mark in report.left]) == ([2], [1])
    assert "page(s) 1 were left" in report.notes[0] and report.left[0].remains and report.status == "partial"
    pdfs.assert_same_content(
        report.output, write_pdf(input_path.with_name("expected.pdf"), SLANTED + create_body(), create_body())
    )
