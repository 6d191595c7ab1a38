"""Builds PDFs for the tests, and renders them with two independent renderers."""

import io
import random
import subprocess
import zlib

import numpy as np
import pages
import pikepdf
import pypdfium2 as pdfium
from pikepdf import Array, Dictionary, Name
from PIL import Image

SLANTED = b"q /Faint gs .707 .707 -.707 .707 150 200 cm BT /Mark 90 Tf (SPECIMEN) Tj ET Q\n"


def create_body(seed=0, rows=40):
    rng = random.Random(seed)
    lines = b" ".join(b"(%b) '" % pages.generate_text(rng, 80).encode() for _ in range(rows))
    return b"BT /Body 11 Tf 16 TL 70 760 Td %b ET\n" % lines


def create_resources(pdf, **extra_resources):
    def create_font(name):
        return pdf.make_indirect(Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name(name)))

    states = Dictionary(Faint=Dictionary(ca=0.3, CA=0.3))
    return Dictionary(
        Font=Dictionary(Body=create_font("/Times-Roman"), Mark=create_font("/Helvetica-Bold")),
        ExtGState=states,
        **extra_resources,
    )


def create_form(pdf, content, **extra_resources):
    return pdf.make_stream(
        content, Subtype=Name.Form, BBox=[0, 0, 595, 842], Resources=create_resources(pdf, **extra_resources)
    )


def add_page(pdf, *contents, **extra_resources):
    page = pdf.add_blank_page(page_size=(595, 842))
    page.Contents, page.Resources = Array(map(pdf.make_stream, contents)), create_resources(pdf, **extra_resources)
    return page


def write_pdf(path, *page_contents):
    with pikepdf.new() as pdf:
        for content in page_contents:
            add_page(pdf, content)
        pdf.save(path)
    return path


def create_image(pdf, image, codec="flate", **entries):
    spaces = {"1": Name.DeviceGray, "L": Name.DeviceGray, "RGB": Name.DeviceRGB, "CMYK": Name.DeviceCMYK}
    if image.mode == "P":
        space = [Name.Indexed, Name.DeviceRGB, len(image.getpalette()) // 3 - 1, bytes(image.getpalette())]
    else:
        space = spaces[image.mode]
    buffer = io.BytesIO()
    if codec == "flate":
        data, entries["Filter"] = zlib.compress(image.tobytes()), Name.FlateDecode
    elif codec == "fax":
        image.save(buffer, "PDF")
        with pikepdf.open(buffer) as image_pdf:
            return pdf.copy_foreign(image_pdf.pages[0].Resources.XObject.image)
    else:
        image.save(
            buffer, codec, **({"quality": 85} if codec == "JPEG" else {"irreversible": True, "quality_layers": [10]})
        )
        data, entries["Filter"] = buffer.getvalue(), Name.DCTDecode if codec == "JPEG" else Name.JPXDecode
        entries |= {"Decode": [1, 0] * 4} if image.mode == "CMYK" else {}
    entries |= {} if entries.get("ImageMask") else {"ColorSpace": space}
    bits = 1 if image.mode == "1" else 8
    return pdf.make_stream(
        data, Subtype=Name.Image, Width=image.width, Height=image.height, BitsPerComponent=bits, **entries
    )


def render_with_pdfium(path, password=None, dpi=60):
    with pdfium.PdfDocument(path, password) as document:
        return [np.asarray(page.render(dpi / 72).to_pil().convert("RGB"), int) for page in document]


def render_with_poppler(path, page=1, dpi=60):
    command = ["pdftoppm", "-cropbox", "-r", str(dpi), "-f", str(page), "-l", str(page), path]
    process = subprocess.run(command, capture_output=True, check=True)
    assert not process.stderr
    return np.asarray(Image.open(io.BytesIO(process.stdout)), int)


def extract_text(path):
    return "".join(
        subprocess.run(["pdftotext", "-raw", path, "-"], capture_output=True, check=True, text=True).stdout.split()
    )


def dump_objects(path):
    """Return every object and decoded stream, including unreferenced ones."""
    return subprocess.run(
        ["qpdf", "--qdf", "--preserve-unreferenced", path, "-"], capture_output=True, check=True
    ).stdout


def assert_same_content(output, reference):
    subprocess.run(["qpdf", "--check", output], capture_output=True, check=True)
    assert extract_text(output) == extract_text(reference)
    for page, (actual, expected) in enumerate(
        zip(render_with_pdfium(output), render_with_pdfium(reference), strict=True), 1
    ):
        assert np.abs(actual - expected).max() <= 4
        assert np.abs(render_with_poppler(output, page) - render_with_poppler(reference, page)).max() <= 4


def read_all_objects(path):
    """Return every object and decoded stream of a file as one byte string, without starting a process."""
    with pikepdf.open(path) as pdf:
        return b"\n".join(
            item.stream_dict.unparse() + item.read_bytes()
            if isinstance(item, pikepdf.Stream)
            else item.unparse(resolved=True)
            for item in pdf.objects
            if isinstance(item, pikepdf.Object)
        )


def extract_page_texts(path):
    with pdfium.PdfDocument(path) as document:
        return [page.get_textpage().get_text_range() for page in document]


def create_link(pdf, rectangle, uri):
    action = Dictionary(S=Name.URI, URI=uri)
    return pdf.make_indirect(Dictionary(Subtype=Name.Link, Rect=rectangle, Border=[0, 0, 0], A=action))
