"""Times marked office files of 100 and 1,000 pages, beside opening and saving them with a document library."""

import sys
from pathlib import Path

from measurement import measure_command, measure_remove, print_header, print_row

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import office_files


def create_marked_docx(page_count):
    """Return a document with Word's text watermark."""
    return office_files.create_docx(office_files.WORD_ART, page_count=page_count)


def create_marked_pptx(page_count):
    """Return a presentation with a translucent text box on each slide."""
    presentation = office_files.create_pptx(page_count)
    for slide in presentation.slides:
        office_files.add_text_box(slide.shapes)
    return presentation


def benchmark_office(directory):
    """Print the time and memory of `fewrnet remove`, and the time of python-docx or python-pptx."""
    print_header("Marked input", "fewrnet", "Memory", "The library's open and save", "fewrnet ÷ library")
    formats = ("docx", "Document", create_marked_docx), ("pptx", "Presentation", create_marked_pptx)
    for suffix, class_name, create_document in formats:
        for page_count in (100, 1000):
            path = directory / f"{page_count}.{suffix}"
            create_document(page_count).save(path)
            script = f"import sys, {suffix}; {suffix}.{class_name}(sys.argv[1]).save(sys.argv[1] + '.copy')"
            run, peer = measure_remove(path), measure_command([sys.executable, "-c", script, path])
            cells = f"{run.seconds:.2f} s", f"{run.peak_megabytes:.0f} MB", f"{peer.seconds:.2f} s"
            print_row(f"{suffix.upper()}, {page_count:,} pages", *cells, f"{run.seconds / peer.seconds:.1f}")
