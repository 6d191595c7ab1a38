"""Marks as real programs write them. Each producer makes its document twice, with the mark and without."""

import os
import random
import shutil
import subprocess

import pages
import pdfs
import pypdf
import pytest
from reportlab.pdfgen.canvas import Canvas

import fewrnet

PARAGRAPHS = [pages.generate_text(random.Random(seed), 600) + "." for seed in range(12)]


def run_command(directory, *command):
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def write_with_reportlab(directory, marked, rows=44):
    canvas = Canvas(str(directory / "out.pdf"))
    for page in range(2):
        for row in range(rows):
            canvas.drawString(60, 780 - 16 * row, PARAGRAPHS[page][9 * row :][:80])
        if marked:
            canvas.setFillColorRGB(0.8, 0, 0, 0.25)
            canvas.setFont("Helvetica-Bold", 70)
            canvas.translate(300, 420)
            canvas.rotate(35)
            canvas.drawCentredString(0, 0, "Northwind Ltd")
        canvas.showPage()
    canvas.save()


def write_body_and_stamp(directory):
    for name, marked, rows in (("stamp.pdf", True, 0), ("body.pdf", False, 44)):
        write_with_reportlab(directory, marked, rows)
        (directory / "out.pdf").rename(directory / name)


def write_with_qpdf(directory, marked):
    write_body_and_stamp(directory)
    run_command(directory, "qpdf", "body.pdf", *(["--overlay", "stamp.pdf", "--"] if marked else []), "out.pdf")


def write_with_pypdf(directory, marked):
    write_body_and_stamp(directory)
    writer = pypdf.PdfWriter(clone_from=directory / "body.pdf")
    for page in writer.pages if marked else ():
        page.merge_page(pypdf.PdfReader(directory / "stamp.pdf").pages[0], over=False)
    writer.write(directory / "out.pdf")


def write_with_ghostscript(directory, marked, *flags):
    write_body_and_stamp(directory)
    mark_program = "gsave /Times-Bold 110 selectfont .85 setgray 130 170 moveto 50 rotate (Northwind) show grestore"
    hook = f"<< /BeginPage {{ pop {mark_program if marked else ''} }} >> setpagedevice"
    run_command(directory, "gs", "-q", "-sDEVICE=pdfwrite", *flags, "-o", "out.pdf", "-c", hook, "-f", "body.pdf")


def write_outlines_with_ghostscript(directory, marked):
    write_with_ghostscript(directory, marked, "-dNoOutputFonts")


def write_with_latex(directory, marked):
    mark = r"\AddToHook{shipout/background}{\put(90,-620){\rotatebox{50}{\scalebox{9}{\color[gray]{0.85}Northwind}}}}"
    text = "\n\n".join(PARAGRAPHS)
    preamble = r"\documentclass{article}\usepackage{graphicx,color}" + mark * marked
    source = preamble + rf"\begin{{document}}{text}\end{{document}}"
    (directory / "out.tex").write_text(source)
    run_command(directory, "pdflatex", "-interaction=batchmode", "out.tex")


def write_with_chromium(directory, marked):
    style = "position:fixed;top:40%;left:12%;font:bold 110px sans-serif;opacity:.2;transform:rotate(-40deg)"
    (directory / "out.html").write_text(
        "<p>" + "<p>".join(PARAGRAPHS * 2) + f"<div style='{style}'>Northwind</div>" * marked
    )
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    root_flags = ["--no-sandbox"] if os.geteuid() == 0 else []
    print_flags = ["--headless", "--disable-gpu", "--no-pdf-header-footer", "--print-to-pdf=out.pdf"]
    run_command(
        directory,
        shutil.which("chromium"),
        *offline_flags,
        *root_flags,
        *print_flags,
        f"--user-data-dir={directory / 'profile'}",
        "out.html",
    )


def write_with_libreoffice(directory, marked):
    (directory / "out.txt").write_text("\n".join(PARAGRAPHS))
    settings = '{"Watermark":{"type":"string","value":"Northwind"}}' if marked else "{}"
    profile = f"-env:UserInstallation={(directory.parent / 'profile').as_uri()}"
    run_command(
        directory, "soffice", profile, "--headless", "--convert-to", f"pdf:writer_pdf_Export:{settings}", "out.txt"
    )


@pytest.mark.parametrize(
    "write_document",
    [
        write_with_reportlab,
        write_with_qpdf,
        write_with_pypdf,
        write_with_ghostscript,
        write_outlines_with_ghostscript,
        write_with_latex,
        write_with_chromium,
        write_with_libreoffice,
    ],
)
def test_output_equals_document_produced_without_mark(tmp_path, write_document):
    for name in ("marked", "plain"):
        (tmp_path / name).mkdir()
        write_document(tmp_path / name, name == "marked")
    marked, plain = tmp_path / "marked/out.pdf", tmp_path / "plain/out.pdf"
    report = fewrnet.remove(marked)
    assert {mark.page for mark in report.marks} == set(range(1, len(pdfs.render_with_pdfium(plain)) + 1))
    pdfs.assert_same_content(report.output, plain)
    assert report.output.stat().st_size < 1.1 * marked.stat().st_size + 2000
    assert fewrnet.remove(plain).status == "unchanged"
