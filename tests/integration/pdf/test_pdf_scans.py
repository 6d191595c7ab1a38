import struct
import subprocess

import numpy as np
import pages
import pdfs
import pikepdf
import pytest
from pikepdf import Dictionary, Name
from PIL import Image, ImageChops, ImageDraw, ImageFilter

import fewrnet
from fewrnet.formats.codecs.fax import encode_fax
from fewrnet.pdf.scans.spool import StreamSpool

FULL_PAGE_IMAGE = b"q 595 0 0 842 0 0 cm /I Do Q "


def assert_scan_cleaned(tmp_path, marked, clean, add_scan_page, min_removed=0.6):
    """Compare the cleaned PDF of `marked` with a PDF of `clean`. `add_scan_page` takes a PDF and an image."""
    for name, image in (("marked", marked), ("clean", clean)):
        with pikepdf.new() as pdf:
            add_scan_page(pdf, image)
            pdf.save(tmp_path / f"{name}.pdf")
    report = fewrnet.remove(tmp_path / "marked.pdf")
    subprocess.run(["qpdf", "--check", report.output], capture_output=True, check=True)
    paths = tmp_path / "marked.pdf", report.output, tmp_path / "clean.pdf"
    assert pages.compute_fraction_removed(*(pdfs.render_with_pdfium(path)[0] for path in paths)) > min_removed
    assert pages.compute_fraction_removed(*(pdfs.render_with_poppler(path) for path in paths)) > min_removed
    assert report.output.stat().st_size < 1.1 * paths[0].stat().st_size + 1500
    return report


def encode_jbig2(image):
    """Return a JBIG2 page segment and one generic region with MMR coding."""
    page = struct.pack(">IIIIBH", *image.size, 0, 0, 0, 0)
    region = struct.pack(">IIIIBB", *image.size, 0, 0, 0, 1) + encode_fax(~np.asarray(image))
    return b"".join(
        struct.pack(">IBBBI", n, kind, 0, 1, len(data)) + data for n, kind, data in ((0, 48, page), (1, 38, region))
    )


def list_images(path):
    with pikepdf.open(path) as pdf:
        return [
            (stream.Filter, stream.Width, stream.Height, stream.read_raw_bytes())
            for stream in pdf.objects
            if isinstance(stream, pikepdf.Stream) and "/Width" in stream
        ]


@pytest.mark.parametrize(
    ("mode", "codec"),
    [
        ("RGB", "JPEG"),
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGB", "JPEG2000"),
        ("RGB", "flate"),
        ("L", "flate"),
        ("P", "flate"),
    ],
)
def test_scan_keeps_its_encoding(tmp_path, sample, mode, codec):
    def add_scan_page(pdf, image):
        image = pages.simulate_scan(image)
        image = image.quantize(64) if mode == "P" else image.convert(mode)
        pdfs.add_page(pdf, FULL_PAGE_IMAGE, XObject=Dictionary(I=pdfs.create_image(pdf, image, codec)))

    report = assert_scan_cleaned(tmp_path, sample.marked, sample.clean, add_scan_page)
    assert [mark.method for mark in report.marks] == ["network"]
    assert [image[:3] for image in list_images(report.output)] == [
        image[:3] for image in list_images(tmp_path / "marked.pdf")
    ]


@pytest.mark.parametrize("codec", ["fax", "jbig2", "stencil"])
def test_bilevel_scan_is_cleaned(tmp_path, caplog, codec):
    def add_scan_page(pdf, image):
        image = image.convert("L").point(lambda level: level > 170, "1")
        xobject = (
            pdfs.create_image(pdf, image, "fax")
            if codec == "fax"
            else pdfs.create_image(pdf, image, ImageMask=codec == "stencil")
        )
        if codec == "jbig2":
            xobject.write(encode_jbig2(image), filter=Name.JBIG2Decode)
        pdfs.add_page(pdf, FULL_PAGE_IMAGE, XObject=Dictionary(I=xobject))

    clean = pages.create_page(130)
    marked = pages.multiply_mark(clean, pages.create_seal_mask(clean.size, (0.7, 0.91)))
    with pikepdf.new() as pdf:
        add_scan_page(pdf, marked)
        pdf.save(tmp_path / "a.pdf")
    report = fewrnet.remove(tmp_path / "a.pdf", options=fewrnet.Options(region=(0.5, 0.8, 0.9, 1)))
    before, after = (pdfs.render_with_pdfium(path, dpi=130)[0] for path in (tmp_path / "a.pdf", report.output))
    assert np.array_equal(after[:1200], before[:1200])
    assert (after[1420:] < 128).sum() < 0.5 * (before[1420:] < 128).sum()
    assert list_images(report.output)[0][0] == (Name.FlateDecode if codec == "stencil" else Name.CCITTFaxDecode)
    assert not caplog.records


@pytest.mark.parametrize(
    ("transposition", "matrix", "rotate"),
    [
        (Image.Transpose.ROTATE_90, b"842 0 0 595 0 0", 90),
        (Image.Transpose.ROTATE_180, b"595 0 0 842 0 0", 180),
        (Image.Transpose.FLIP_TOP_BOTTOM, b"595 0 0 -842 0 842", 0),
        (Image.Transpose.ROTATE_270, b"0 842 -595 0 595 0", 0),
    ],
)
def test_rotated_scan_is_cleaned_as_displayed(tmp_path, sample, transposition, matrix, rotate):
    def add_scan_page(pdf, image):
        page = pdfs.add_page(
            pdf, matrix + b" cm /I Do", XObject=Dictionary(I=pdfs.create_image(pdf, image.transpose(transposition)))
        )
        page.Rotate, page.MediaBox = rotate, [0, 0, 842, 595] if rotate == 90 else [0, 0, 595, 842]
        page.CropBox = [10, 10, page.MediaBox[2] - 10, page.MediaBox[3] - 10]

    stamped = pages.multiply_mark(sample.clean, pages.create_seal_mask(sample.clean.size, (0.72, 0.8)))
    left, top, right, bottom = (
        assert_scan_cleaned(tmp_path, stamped, sample.clean, add_scan_page, min_removed=0.5).marks[0].box
    )
    assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx((0.73, 0.81), abs=0.02)


def test_unmarked_strips_keep_their_bytes(tmp_path, sample):
    def add_scan_page(pdf, image):
        strips = {
            f"/S{row}": pdfs.create_image(pdf, image.crop((0, 101 * row, 573, 101 * row + 101)), "JPEG")
            for row in range(8)
        }
        content = b"".join(b"q 595 0 0 105 0 %d cm /S%d Do Q " % (737 - 105 * row, row) for row in range(8))
        pdfs.add_page(pdf, content, XObject=Dictionary(strips))

    report = assert_scan_cleaned(tmp_path, sample.marked, sample.clean, add_scan_page)
    before, after = ({image[3] for image in list_images(path)} for path in (tmp_path / "marked.pdf", report.output))
    assert len(after) == 8 and 2 <= len(before & after) <= 4


@pytest.mark.parametrize("foreground", ["stencil", "masked"])
def test_layered_scan_is_cleaned(tmp_path, foreground):
    def add_scan_page(pdf, image):
        paper = image.convert("L").point(lambda level: level > 110, "1")
        background = Image.composite(image, image.filter(ImageFilter.MaxFilter(5)), paper).reduce(2)
        top = pdfs.create_image(pdf, paper, ImageMask=True)
        if foreground == "masked":
            top = pdfs.create_image(pdf, ImageChops.constant(background, 20).convert("RGB"), "JPEG", Mask=top)
        pdfs.add_page(
            pdf,
            FULL_PAGE_IMAGE + FULL_PAGE_IMAGE.replace(b"/I", b"/T"),
            XObject=Dictionary(I=pdfs.create_image(pdf, background, "JPEG"), T=top),
        )

    clean = pages.create_page(120)
    assert_scan_cleaned(
        tmp_path,
        pages.blend_mark(clean, pages.create_diagonal_mask(clean.size), (200, 60, 60), 0.3),
        clean,
        add_scan_page,
        min_removed=0.5,
    )


def test_ocr_layer_is_kept_and_object_mark_is_removed(tmp_path, sample):
    def add_scan_page(pdf, image):
        extra = pdfs.SLANTED if image is sample.marked else b""
        pdfs.add_page(
            pdf,
            FULL_PAGE_IMAGE + b"q 3 Tr " + pdfs.create_body() + b"Q " + extra,
            XObject=Dictionary(I=pdfs.create_image(pdf, image)),
        )

    report = assert_scan_cleaned(tmp_path, sample.marked, sample.clean, add_scan_page)
    assert sorted(mark.method for mark in report.marks) == ["network", "object"]
    assert pdfs.extract_text(report.output) == pdfs.extract_text(tmp_path / "clean.pdf")
    assert "--redo-ocr" in report.notes[0]


def test_figure_on_born_digital_page_is_kept(tmp_path, sample):
    with pikepdf.new() as pdf:
        content = pdfs.create_body(rows=8) + b"400 0 0 560 100 40 cm /I Do"
        pdfs.add_page(pdf, content, XObject=Dictionary(I=pdfs.create_image(pdf, sample.marked)))
        pdf.save(tmp_path / "a.pdf")
    assert fewrnet.remove(tmp_path / "a.pdf").status == "unchanged"


def test_born_digital_document_has_scan_cleaned_and_photo_kept(tmp_path, sample):
    photo = pages.blend_mark(
        Image.new("RGB", sample.clean.size, (70, 120, 60)), pages.create_diagonal_mask(sample.clean.size), "white"
    )
    with pikepdf.new() as pdf:
        pdfs.add_page(pdf, pdfs.create_body())
        for image in (photo, sample.marked):
            pdfs.add_page(pdf, FULL_PAGE_IMAGE, XObject=Dictionary(I=pdfs.create_image(pdf, image)))
        pdf.save(tmp_path / "a.pdf")
    assert [mark.page for mark in fewrnet.inspect(tmp_path / "a.pdf")] == [3]


def test_image_shared_with_unselected_page_is_copied(tmp_path, sample):
    with pikepdf.new() as pdf:
        shared = pdf.make_indirect(Dictionary(I=pdfs.create_image(pdf, sample.marked)))
        for _ in range(2):
            pdfs.add_page(pdf, FULL_PAGE_IMAGE, XObject=shared)
        pdf.save(tmp_path / "a.pdf", encryption=pikepdf.Encryption(owner="o", user="u", allow=pikepdf.Permissions()))
    report = fewrnet.remove(tmp_path / "a.pdf", options=fewrnet.Options(pages="2", password="u", save_mask=True))
    before, after = (pdfs.render_with_pdfium(path, "u") for path in (tmp_path / "a.pdf", report.output))
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [True, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.clean.pdf", "a.clean.pdf.p2.mask.png", "a.pdf"]


def test_output_directory_name_need_not_be_utf_8(tmp_path, sample):
    with pikepdf.new() as pdf:
        pdfs.add_page(
            pdf, b"595 0 0 842 0 0 cm /I Do", XObject=pikepdf.Dictionary(I=pdfs.create_image(pdf, sample.marked))
        )
        pdf.save(tmp_path / "a.pdf")
    assert fewrnet.remove(tmp_path / "a.pdf", tmp_path / "caf\udce9" / "a.pdf").status == "cleaned"


@pytest.mark.parametrize("variant", ["inline", "under hidden layer", "under clipped image"])
def test_unusually_stored_scan_is_cleaned(tmp_path, sample, variant):
    def add_scan_page(pdf, image):
        layer = pdf.make_indirect(Dictionary(Type=Name.OCG, Name="Alternate"))
        pdf.Root.OCProperties = Dictionary(OCGs=[layer], D=Dictionary(OFF=[layer]))
        images = Dictionary(I=pdfs.create_image(pdf, image), T=pdfs.create_image(pdf, Image.new("RGB", (99, 99))))
        overlay = FULL_PAGE_IMAGE.replace(b"/I", b"/T")
        inline_image = b"BI /W %d /H %d /BPC 8 /CS /RGB /F /Fl ID %b EI" % (*image.size, images.I.read_raw_bytes())
        content = {
            "inline": FULL_PAGE_IMAGE.replace(b"/I Do", inline_image),
            "under hidden layer": FULL_PAGE_IMAGE + b"/OC /L BDC %b EMC" % overlay,
            "under clipped image": FULL_PAGE_IMAGE + b"0 0 40 40 re W n " + overlay,
        }[variant]
        pdfs.add_page(pdf, content, XObject=images, Properties=Dictionary(L=layer))

    assert_scan_cleaned(tmp_path, sample.marked, sample.clean, add_scan_page)


def test_scan_with_margins_after_cover_page_is_found(tmp_path, sample):
    with pikepdf.new() as pdf:
        pdfs.add_page(pdf, pdfs.create_body())
        pdfs.add_page(pdf, b"450 0 0 637 70 99 cm /I Do", XObject=Dictionary(I=pdfs.create_image(pdf, sample.marked)))
        pdf.save(tmp_path / "a.pdf")
    assert [mark.page for mark in fewrnet.inspect(tmp_path / "a.pdf")] == [2]


def test_tagged_scan_keeps_neither_old_image_nor_erased_ocr_word(tmp_path):
    scan = Image.new("L", (595, 842), 255)
    ImageDraw.Draw(scan).text((100, 100), "INVOICE      SAMPLE", font_size=30, anchor="ls")
    words = b"BT 3 Tr /Mark 28 Tf 100 742 Td (INVOICE) Tj 160 0 Td (SAMPLE) Tj ET"
    with pikepdf.new() as pdf:
        image = pdfs.create_image(pdf, scan)
        pdfs.add_page(pdf, FULL_PAGE_IMAGE + words, XObject=Dictionary(I=image))
        pdf.Root.StructTreeRoot = Dictionary(K=Dictionary(S=Name.Figure, K=Dictionary(Type=Name.OBJR, Obj=image)))
        pdf.save(tmp_path / "a.pdf")
    # The box contains the ink of the word, but not its whole OCR run.
    output = fewrnet.remove(tmp_path / "a.pdf", options=fewrnet.Options(erase=[(1, (0.39, 0.05, 0.7, 0.1215))])).output
    assert pdfs.extract_text(output) == "INVOICE" and len(list_images(output)) == 1
    with pikepdf.open(output) as pdf:
        assert "/Width" in pdf.Root.StructTreeRoot.K.K.Obj


def test_decrypted_stream_is_not_spooled_to_disk(tmp_path):
    with pikepdf.open(pdfs.write_pdf(tmp_path / "a.pdf", b"")) as pdf:
        pdf.save(tmp_path / "b.pdf", encryption=pikepdf.Encryption(owner="o", user="u"))
    (directory := tmp_path / "spool").mkdir()
    with pikepdf.open(tmp_path / "b.pdf", password="u") as pdf:
        assert StreamSpool(pdf, directory).create_stream(b"secret", {}).read_bytes() == b"secret"
    assert not list(directory.iterdir())
