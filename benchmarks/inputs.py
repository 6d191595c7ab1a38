"""Seeded input files for the benchmarks."""

import io
import random
from functools import cache

import pages
import pikepdf
import videos
from reportlab.pdfgen.canvas import Canvas

MARK_FUNCTIONS = {
    "word": lambda page: pages.blend_mark(page, pages.create_diagonal_mask(page.size, "INTERNAL"), (60, 90, 170), 0.35),
    "seal": lambda page: pages.multiply_mark(page, pages.create_seal_mask(page.size)),
    "tiles": lambda page: pages.blend_mark(page, pages.create_tiled_mask(page.size, "REVIEW COPY")),
    "none": lambda page: page,
}


def create_scan(dpi, mark_name, seed=0):
    """Return a simulated A4 scan. `mark_name` is a key of `MARK_FUNCTIONS`."""
    return pages.simulate_scan(MARK_FUNCTIONS[mark_name](pages.create_page(dpi, 100 + seed)), seed)


@cache
def encode_scan(dpi, mark_name, seed):
    """Return the bytes of a simulated scan as a JPEG."""
    create_scan(dpi, mark_name, seed).save(buffer := io.BytesIO(), "JPEG", quality=85, dpi=(dpi, dpi))
    return buffer.getvalue()


def write_image(path, dpi, mark_name="word"):
    """Write one JPEG scan, and return `path`."""
    path.write_bytes(encode_scan(dpi, mark_name, 0))
    return path


def write_directory(path, file_count, dpi, mark_names):
    """Create a directory of JPEG scans that cycle through `mark_names`, and return `path`."""
    path.mkdir()
    for index in range(file_count):
        (path / f"{index}.jpg").write_bytes(encode_scan(dpi, mark_names[index % len(mark_names)], index % 4))
    return path


def write_video(path, frame_count):
    """Write a video of marked slides that change every 50 frames, and return `path`."""
    slides = [videos.add_mark(videos.create_slide(seed)) for seed in range(6)]
    return videos.write_video(path, (slides[index // 50 % 6] for index in range(frame_count)))


def write_moving_mark_video(path, frame_count):
    """Write a video of slides across which a line of translucent text moves, and return `path`."""
    slides = [videos.create_slide(seed) for seed in range(6)]
    return videos.write_video(
        path, (videos.add_moving_mark(slides[index // 100 % 6], index) for index in range(frame_count))
    )


def write_born_digital_pdf(path, page_count, marked=True):
    """Write a PDF of text pages, with a translucent diagonal word if `marked`, and return `path`."""
    canvas, rng = Canvas(str(path)), random.Random(0)
    for _ in range(page_count):
        for line_index in range(46):
            canvas.drawString(60, 790 - 16 * line_index, pages.generate_text(rng, 80))
        if marked:
            canvas.setFillGray(0.5, 0.3)
            canvas.setFont("Helvetica-Bold", 80)
            canvas.rotate(45)
            canvas.drawString(220, 50, "CONFIDENTIAL")
        canvas.showPage()
    canvas.save()
    return path


def write_scanned_pdf(path, page_count, dpi):
    """Write a PDF of JPEG scans that all have the same mark, and return `path`."""
    names = {"Subtype": "/Image", "ColorSpace": "/DeviceRGB", "Filter": "/DCTDecode"}
    width, height = (round(inches * dpi) for inches in pages.A4_SIZE_INCHES)
    entries = {key: pikepdf.Name(value) for key, value in names.items()} | {"Width": width, "Height": height}
    with pikepdf.new() as pdf:
        for index in range(page_count):
            image = pdf.make_stream(encode_scan(dpi, "word", index % 12), BitsPerComponent=8, **entries)
            page = pdf.add_blank_page(page_size=(595, 842))
            page.Contents = pdf.make_stream(b"595 0 0 842 0 0 cm /I Do")
            page.Resources = pikepdf.Dictionary(XObject={"/I": image})
        pdf.save(path)
    return path
