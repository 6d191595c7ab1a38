import logging
import re
from dataclasses import replace

import pages
import pdfs
import pikepdf
import pytest

from fewrnet.formats.raster import Raster
from fewrnet.options import Options
from fewrnet.pipeline.file import FileRequest, process_file


class MemoryCache(dict):
    put = dict.__setitem__


def write_scanned_pdf(path, images):
    with pikepdf.new() as pdf:
        for image in images:
            pdfs.add_page(pdf, b"595 0 0 842 0 0 cm /I Do", XObject={"/I": pdfs.create_image(pdf, image, "JPEG")})
        pdf.save(path)
    return path


@pytest.fixture
def scanned_pdf(tmp_path):
    images = [pages.create_page(50, seed) for seed in range(3)]
    masks = [pages.create_seal_mask(images[0].size, (x, 0.8)) for x in (0.3, 0.5, 0.7)]
    return write_scanned_pdf(tmp_path / "scan.pdf", map(pages.multiply_mark, images, masks, strict=True))


def test_changed_option_redoes_only_affected_pages(scanned_pdf, remover, caplog):
    cache = MemoryCache()
    caplog.set_level(logging.INFO, "fewrnet")

    def process_scan(page_cache, **options):
        caplog.clear()
        output_path = scanned_pdf.with_name("output.pdf")
        request = FileRequest(scanned_pdf, output_path, Options(**options), remover.model, page_cache=page_cache)
        return process_file(request).report, re.findall(r"page (\d): processed", caplog.text)

    first_report, redone_pages = process_scan(cache)
    assert redone_pages == ["1", "2", "3"]
    marks = first_report.marks
    for options, expected_pages in (
        ({"keep": [marks[1].id]}, ["2"]),
        ({"only": [marks[0].group, marks[2].id]}, []),
        ({"protect": [(3, (0.6, 0.7, 0.7, 0.8))], "erase": [(3, (0.05, 0.03, 0.95, 0.125))]}, ["3"]),
    ):
        report, redone_pages = process_scan(cache, **options)
        assert redone_pages == expected_pages
        assert report == process_scan(None, **options)[0]  # This includes the hash of the output.
    assert process_scan(cache) == (first_report, [])


@pytest.mark.parametrize("suffix", [".pdf", ".tif"])
def test_cached_page_is_not_decoded(scanned_pdf, remover, monkeypatch, suffix):
    input_path = scanned_pdf.with_suffix(suffix)
    if suffix == ".tif":
        with pikepdf.open(scanned_pdf) as pdf:
            first, *others = (pikepdf.PdfImage(page.Resources.XObject.I).as_pil_image() for page in pdf.pages)
            first.save(input_path, save_all=True, append_images=others)
    request = FileRequest(input_path, input_path.with_stem("b"), Options(), remover.model, page_cache=MemoryCache())
    first_report = process_file(request).report
    monkeypatch.delattr(Raster, "render")
    assert process_file(request).report == first_report
    assert len(first_report.marks) == 3


def test_redone_page_uses_template_solved_from_original_pages(tmp_path, remover):
    images = [pages.create_page(60, seed) for seed in range(4)]
    input_path = write_scanned_pdf(
        tmp_path / "a.pdf", [pages.blend_mark(image, pages.create_diagonal_mask(image.size)) for image in images]
    )
    request = FileRequest(input_path, tmp_path / "b.pdf", Options(), remover.model, page_cache=MemoryCache())
    assert [mark.method for mark in process_file(request).report.marks] == ["solved"] * 4
    request = replace(request, options=Options(protect=[(4, (0.4, 0.4, 0.5, 0.5))]))
    assert process_file(request).report == process_file(replace(request, page_cache=None)).report
