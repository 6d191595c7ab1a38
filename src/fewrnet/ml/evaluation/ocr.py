"""Text recognition with Tesseract, for the character error rate against its output on the clean image."""

import io
import os
import subprocess

from PIL import Image
from rapidfuzz.distance import Levenshtein

from fewrnet.errors import SetupError
from fewrnet.imageops import ImageArray

MIN_NATIVE_SIZE_PX = 800  # Smaller images are upscaled by two, which improves recognition.


def recognize_text(images: list[ImageArray], languages: str) -> list[str]:
    """Return the text of each image without whitespace, which Tesseract inserts arbitrarily in Chinese.

    Raises:
        SetupError: Tesseract or one of `languages` is not installed.
    """
    pages = [Image.fromarray(pixels) for pixels in images]
    pages = [
        page.resize((2 * page.width, 2 * page.height)) if max(page.size) < MIN_NATIVE_SIZE_PX else page
        for page in pages
    ]
    pages[0].save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:], dpi=(300, 300))
    command = ["tesseract", "stdin", "stdout", "-l", languages, "--psm", "6", "-c", "page_separator=\f"]
    try:
        process = subprocess.run(
            command, input=tiff.getvalue(), capture_output=True, env=os.environ | {"OMP_THREAD_LIMIT": "1"}
        )
    except FileNotFoundError as error:
        raise SetupError("the error rate needs `tesseract`; install it, or give --without ocr") from error
    # Tesseract exits with 0 if only some of the languages are missing.
    if process.returncode or b"Failed loading language" in process.stderr:
        raise SetupError(f"Tesseract failed; check --languages: {process.stderr.decode(errors='replace')}")
    texts = ["".join(text.split()) for text in process.stdout.decode().split("\f")]
    return (texts + [""] * len(pages))[: len(pages)]


def count_character_errors(text: str, reference: str) -> int:
    """Return the Levenshtein distance between `text` and `reference`."""
    return int(Levenshtein.distance(text, reference))
