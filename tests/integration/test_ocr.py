import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import ocrmypdf
import pages
import pdfs
import pikepdf
import pypdf
import pytest
from rapidfuzz.distance import Levenshtein

import fewrnet
from fewrnet.integrations.ocrmypdf import filter_ocr_image

RECIPE_DIRECTORY = Path(__file__).parents[2] / "recipes"
CLEAN_PAGE = pages.create_page(150, seed=1)
MARKED_PAGE = pages.blend_mark(CLEAN_PAGE, pages.create_tiled_mask(CLEAN_PAGE.size), (40, 40, 40), 0.55)
FAST_ARGUMENTS = "--output-type", "pdf", "--optimize", "0"


@pytest.fixture
def run_command(tmp_path):
    for name, image in (("clean", CLEAN_PAGE), ("marked", MARKED_PAGE)):
        image.save(tmp_path / f"{name}.png", dpi=(150, 150))
        with pikepdf.new() as pdf:
            pdfs.add_page(pdf, b"595 0 0 842 0 0 cm /I Do", XObject=pikepdf.Dictionary(I=pdfs.create_image(pdf, image)))
            pdf.save(tmp_path / f"{name}.pdf")

    def run_command(*command, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "OMP_THREAD_LIMIT": "1"} | variables
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return "".join(process.stdout.split())

    return run_command


def run_without_ocr(input_path, output_path, **arguments):
    ocrmypdf.ocr(
        input_path, output_path, remove_visible_watermarks=True, ocr_engine="none", optimize=0,
        use_threads=True, progress_bar=False, **arguments,
    )  # fmt: skip


def test_plugin_reads_cleaned_page_and_keeps_visible_page(run_command, tmp_path):
    for input_name, output, flags in (
        ("clean", "expected", []),
        ("marked", "baseline", []),
        ("marked", "actual", ["--remove-watermarks"]),
    ):
        run_command("ocrmypdf", *FAST_ARGUMENTS, *flags, f"{input_name}.pdf", f"{output}.pdf")
    expected, baseline, actual = (
        pdfs.extract_text(tmp_path / f"{name}.pdf") for name in ("expected", "baseline", "actual")
    )
    assert Levenshtein.distance(actual, expected) <= Levenshtein.distance(baseline, expected) / 4
    assert np.array_equal(*(pdfs.render_with_pdfium(tmp_path / name) for name in ("actual.pdf", "marked.pdf")))


def test_plugin_cleans_visible_page(run_command, tmp_path):
    run_command("ocrmypdf", *FAST_ARGUMENTS, "--remove-visible-watermarks", "marked.pdf", "actual.pdf")
    stream = io.BytesIO((tmp_path / "marked.pdf").read_bytes())
    ocrmypdf.ocr(
        stream, tmp_path / "api.pdf", remove_visible_watermarks=True, output_type="pdf", optimize=0, progress_bar=False
    )
    for output in ("actual.pdf", "api.pdf"):
        assert (
            pages.compute_fraction_removed(
                *(pdfs.render_with_pdfium(tmp_path / name)[0] for name in ("marked.pdf", output, "clean.pdf"))
            )
            > 0.6
        )
        assert "Harbour" in pdfs.extract_text(tmp_path / output) or "harbour" in pdfs.extract_text(tmp_path / output)


def test_plugin_import_loads_no_large_module(run_command):
    script = (
        "import sys, fewrnet.integrations.ocrmypdf; print({'cv2', 'onnxruntime', 'fewrnet.api'} & set(sys.modules))"
    )
    assert run_command(sys.executable, "-c", script) == "set()"


def test_tesseract_recipe_reads_cleaned_page(run_command):
    expected, baseline = (run_command("tesseract", name, "-") for name in ("clean.png", "marked.png"))
    assert (
        Levenshtein.distance(run_command(RECIPE_DIRECTORY / "tesseract.sh", "marked.png"), expected)
        <= Levenshtein.distance(baseline, expected) / 4
    )


def test_rapidocr_recipe_reads_cleaned_page(run_command):
    text = run_command(sys.executable, RECIPE_DIRECTORY / "rapid_ocr.py", "marked.png")
    assert "Harboursurvey" in text and text.count("CONFIDENTIAL") <= 2


@pytest.mark.parametrize("command", [(sys.executable, "markitdown_text.py"), ("uv", "run", "-q", "docling_text.py")])
def test_markdown_recipe_omits_only_text_of_mark(run_command, tmp_path, command):
    *interpreter, script_name = command
    pdfs.write_pdf(tmp_path / "body.pdf", pdfs.create_body())
    pdfs.write_pdf(tmp_path / "report.pdf", pdfs.create_body() + pdfs.SLANTED)
    assert "SPECIMEN" in "".join(pdfs.extract_text(tmp_path / "report.pdf").split())
    text = run_command(*interpreter, RECIPE_DIRECTORY / script_name, "report.pdf")
    assert sorted(filter(str.isalnum, text)) == sorted(filter(str.isalnum, pdfs.extract_text(tmp_path / "body.pdf")))


def test_paperless_recipe_cleans_only_what_ocr_reads(run_command, tmp_path):
    setting = (RECIPE_DIRECTORY / "paperless.env").read_text().splitlines()[-1]
    user_arguments = json.loads(setting.removeprefix("PAPERLESS_OCR_USER_ARGS="))
    input_path, sidecar_path = tmp_path / "marked.pdf", tmp_path / "sidecar.txt"
    original = input_path.read_bytes()
    paperless_arguments = {"use_threads": True, "jobs": 1, "language": "eng", "output_type": "pdfa", "deskew": True}
    ocrmypdf.ocr(
        input_path,
        tmp_path / "archive.pdf",
        sidecar=sidecar_path,
        progress_bar=False,
        **paperless_arguments | user_arguments,
    )
    expected = run_command("tesseract", "clean.png", "-")
    assert Levenshtein.normalized_distance("".join(sidecar_path.read_text().split()), expected) < 0.05
    assert input_path.read_bytes() == original


@pytest.mark.parametrize(("pages_option", "cleaned_pages"), [("1,3", [1, 3]), ("end", [3]), ("2-end", [2, 3])])
def test_plugin_cleans_only_selected_pages(tmp_path, pages_option, cleaned_pages):
    input_path = pdfs.write_pdf(tmp_path / "in.pdf", *(pdfs.create_body(seed) + pdfs.SLANTED for seed in range(3)))
    run_without_ocr(input_path, tmp_path / "out.pdf", pages=pages_option, output_type="pdf", skip_text=True)
    page_texts = [page.extract_text() for page in pypdf.PdfReader(tmp_path / "out.pdf").pages]
    assert [number for number, text in enumerate(page_texts, 1) if "SPECIMEN" not in text] == cleaned_pages


@pytest.mark.parametrize(
    ("input_name", "backend", "output_type"),
    [("marked.pdf", "internal", "pdfa-2"), ("marked.pdf", "ghostscript", "pdfa-1"), ("marked.png", "auto", "pdfa")],
)
def test_record_of_removal_survives_pdfa_conversion(tmp_path, sample, input_name, backend, output_type):
    sample.marked.save(tmp_path / input_name, dpi=(70, 70))
    run_without_ocr(
        tmp_path / input_name, tmp_path / "out.pdf", output_type=output_type, pdfa_backend=backend, image_dpi=100
    )
    with pikepdf.open(tmp_path / "out.pdf") as pdf:
        metadata = pdf.open_metadata()
        assert metadata.pdfa_status and metadata["dc:contributor"] == {"fewrnet (visible marks removed)"}


def test_plugin_logs_pages_to_check(monkeypatch, caplog):
    mark = fewrnet.Mark("0", 1, (0, 0, 1, 1), "stamp", "network", 0.9, content_may_be_missing=True, remains=True)
    result = fewrnet.Result(CLEAN_PAGE, None, [mark], [replace(mark, doubtful=True)])
    monkeypatch.setattr(fewrnet.Remover, "clean", lambda *_: result)
    hook = filter_ocr_image(SimpleNamespace(pageno=4, options=SimpleNamespace(remove_watermarks=True)), MARKED_PAGE)
    next(hook)
    with pytest.raises(StopIteration):
        hook.send(None)
    assert [message.split()[1] for message in caplog.messages if "(page 5)" in message] == [
        "partial:",
        "doubtful",
        "content",
    ]


def test_plugin_rejects_encrypted_pdf_with_ocrmypdf_exit_code(run_command, tmp_path):
    with pikepdf.open(tmp_path / "marked.pdf") as pdf:
        pdf.save(tmp_path / "locked.pdf", encryption=pikepdf.Encryption(user="secret", owner="secret"))
    command = [sys.executable, "-m", "ocrmypdf", "--remove-visible-watermarks", "locked.pdf", "out.pdf"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == ocrmypdf.ExitCode.encrypted_pdf and "Traceback" not in process.stderr
