"""Process seeded mutations of a file in each format, with limits on time and memory.

python tests/fuzz/fuzz_files.py [COPY_COUNT [FORMAT_NAME...]]

Each run must produce a readable output or a clear input error, keep the input unchanged, and leave no other file.
"""

import faulthandler
import io
import random
import re
import resource
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[2] / directory) for directory in ("benchmarks", "tests/support"))

import office_files as office
import pages
import pdfs
import pikepdf
import pillow_heif
import videos
from docx.shared import Inches

import fewrnet
from fewrnet.pipeline.file import read_first_page

TIMEOUT_SECONDS = 60
MEMORY_LIMIT_BYTES = 6 * 10**9
UNREAD_PART_PATTERN = re.compile(r"theme|docProps|customXml|word/(styles|.*ettings|font|numb)|Layout([13-9]|\d\d)")
ATTRIBUTE_VALUES = (b"", b"0", b"-1", b"1e99", b"9" * 30, b"nan", b"50%", b"..", b"/", b"#", b"rId1")
PAGE = pages.blend_mark(pages.create_page(30), pages.create_diagonal_mask(pages.create_page(30).size))


def create_image_factory(format_name, mode="RGB", **settings):
    def create_content(_):
        PAGE.convert(mode).save(buffer := io.BytesIO(), format_name, **settings)
        return buffer.getvalue()

    return create_content


def create_pdf_factory(*contents, codec=None, mode="L", **settings):
    def create_content(_):
        with pikepdf.new() as document:
            for content in contents:
                scan = {"I": pdfs.create_image(document, PAGE.convert(mode), codec)} if codec else {}
                pdfs.add_page(
                    document, content, XObject=pikepdf.Dictionary(F=pdfs.create_form(document, pdfs.SLANTED), **scan)
                )
            document.save(buffer := io.BytesIO(), **{"compress_streams": False, "static_id": True} | settings)
        return buffer.getvalue()

    return create_content


def create_video_factory(suffix, codec="libx264"):
    return lambda directory: videos.write_video(
        directory / f"a.{suffix}", [PAGE.resize((248, 352))] * 4, codec=codec
    ).read_bytes()


def create_docx(directory):
    document = office.create_docx(office.WORD_ART, office.TEXT_BOX_WITH_FALLBACK)
    office.add_header_image(document, office.create_lettering(200))
    document.add_picture(io.BytesIO(office.encode_png(PAGE.resize((400, 566)))), width=Inches(6))
    document.save(directory / "a.docx")
    return (directory / "a.docx").read_bytes()


def create_pptx(directory):
    presentation = office.create_pptx(2)
    for slide in presentation.slides:
        office.add_text_box(slide.shapes)
    presentation.save(directory / "a.pptx")
    return (directory / "a.pptx").read_bytes()


def create_xlsx(directory):
    image = office.create_lettering(200)
    return office.write_xlsx(directory / "a.xlsx", "&C&G", header_image=image, background=image).read_bytes()


TEXT_CONTENT, SCAN_CONTENT = pdfs.create_body(rows=3) + b"/F Do", b"595 0 0 842 0 0 cm /I Do"
INPUT_FACTORIES = {
    "png": create_image_factory("PNG"),
    "png-palette": create_image_factory("PNG", "P", transparency=3),
    "jpeg": create_image_factory(
        "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x01\0\0\0\0\0\0\0"
    ),
    "jpeg-progressive": create_image_factory("JPEG", "CMYK", progressive=True),
    "tiff": create_image_factory("TIFF", compression="tiff_lzw"),
    "tiff-jpeg": create_image_factory("TIFF", compression="jpeg"),
    "tiff-fax": create_image_factory("TIFF", "1", compression="group4"),
    "webp": create_image_factory("WEBP"),
    "webp-lossless": create_image_factory("WEBP", "RGBA", lossless=True),
    "bmp": create_image_factory("BMP", "P"),
    "jpeg2000": create_image_factory("JPEG2000"),
    "heic": create_image_factory("HEIF"),
    "pdf": create_pdf_factory(TEXT_CONTENT, TEXT_CONTENT),
    "pdf-compressed": create_pdf_factory(
        TEXT_CONTENT, compress_streams=True, object_stream_mode=pikepdf.ObjectStreamMode.generate
    ),
    "pdf-jpeg": create_pdf_factory(SCAN_CONTENT, codec="JPEG"),
    "pdf-palette": create_pdf_factory(SCAN_CONTENT, codec="flate", mode="P"),
    "mp4": create_video_factory("mp4"),
    "mov": create_video_factory("mov"),
    "mkv": create_video_factory("mkv"),
    "webm": create_video_factory("webm", "libvpx-vp9"),
    "docx": create_docx,
    "pptx": create_pptx,
    "xlsx": create_xlsx,
    "odt": lambda directory: office.write_odt(directory / "a.odt").read_bytes(),
}


def mutate_content(content, rng):
    is_archive = content.startswith(b"PK\3\4")
    return mutate_archive_part(content, rng) if is_archive and rng.random() < 0.8 else mutate_bytes(content, rng)


def mutate_archive_part(content, rng):
    """Mutate one part and write a valid archive, so that the mutation passes the checksums and reaches a parser."""
    parts = office.read_parts(io.BytesIO(content))
    name = rng.choice([name for name in parts if not UNREAD_PART_PATTERN.search(name)])
    values = list(re.finditer(rb'(?<==")[^"]*', parts[name]))
    if values and rng.random() < 0.7:  # Most other mutations of XML are syntax errors.
        for value in sorted(rng.sample(values, min(len(values), 4)), key=lambda match: -match.start()):
            replacement = rng.choice((*ATTRIBUTE_VALUES, rng.choice(values)[0]))
            parts[name] = parts[name][: value.start()] + replacement + parts[name][value.end() :]
    else:
        parts[name] = mutate_bytes(parts[name], rng)
    return office.write_parts(io.BytesIO(), parts).getvalue()


def mutate_bytes(content, rng):
    copy = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        max_offset = min(len(copy), rng.choice((60, 700, len(copy))))  # Headers lie at either end.
        offset, length = rng.choice((1, 1, -1)) * rng.randrange(max_offset) % len(copy), rng.choice((1, 4, 40))
        mutation = rng.choices(("byte", "number", "drop", "repeat", "cut"), (24, 4, 1, 1, 0.5))[0]
        if mutation == "byte":
            copy[offset] = rng.choice((0, 255, rng.randrange(256), rng.choice(b"0189 /-")))
        elif mutation == "number":
            copy[offset : offset + 4] = rng.choice((b"\xff" * 4, b"\x7f\xff\xff\xff", bytes(4), b"9999"))
        elif mutation == "repeat":
            copy[offset:offset] = copy[offset : offset + length]
        else:
            del copy[offset + 1 : offset + 1 + length if mutation == "drop" else None]
    return repair_png_checksums(copy) if copy.startswith(b"\x89PNG") else bytes(copy)


def repair_png_checksums(png):
    """Recompute the chunk checksums, so that a mutated PNG reaches its decoder."""
    start = 8
    while (end := start + 8 + int.from_bytes(png[start : start + 4])) + 4 <= len(png):
        png[end : end + 4], start = zlib.crc32(png[start + 4 : end]).to_bytes(4), end + 4
    return bytes(png)


def check_outcome(remover, directory, content):
    input_path, output = directory / "in", directory / "out"
    input_path.write_bytes(content)
    try:
        report = remover.remove(input_path, output)
    except fewrnet.FewrnetError as error:
        assert str(error).startswith(str(input_path)) and "\n" not in str(error), error
        assert error.exit_code != 1, error  # Invalid input is never an internal error.
        outcome = type(error).__name__
    else:
        if not report.marks:
            assert output.read_bytes() == content
        elif read_first_page(output, fewrnet.Options(), remover.model) is None:
            remover.inspect(output)
        output.unlink()
        outcome = report.status
    assert list(directory.iterdir()) == [input_path] and input_path.read_bytes() == content
    return outcome


def main(copy_count, format_names):
    pillow_heif.register_heif_opener()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    faulthandler.enable()
    remover, outcome_counts, failure_count = fewrnet.Remover(threads=1), Counter(), 0
    for format_name in format_names:
        with tempfile.TemporaryDirectory() as directory:
            original = INPUT_FACTORIES[format_name](Path(directory))
        for seed in range(copy_count):
            print(f"{format_name} {seed}", end="\r", flush=True)  # Identifies the case that crashes or times out.
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            try:
                with tempfile.TemporaryDirectory() as directory:
                    outcome_counts[
                        check_outcome(
                            remover, Path(directory), mutate_content(original, random.Random(f"{format_name} {seed}"))
                        )
                    ] += 1
            except Exception as error:
                print(f"FAILED {format_name} {seed}: {error!r}", flush=True)
                failure_count += 1
    print(dict(outcome_counts), f"and {failure_count} failures")
    return failure_count


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]) if sys.argv[1:] else 500, sys.argv[2:] or INPUT_FACTORIES)))
