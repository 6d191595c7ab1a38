"""Measure `fewrnet adapt` on a mark that the shipped model classifies as content: a block of barcode-like squares.

Usage: python benchmarks/adapting.py [MODEL] -- OPTIONS [-- OPTIONS]...

Each group of options is one run, as in `-- --steps 100 --route plain -- --minutes 8`. This requires the assets that
`fewrnet material` downloads.
"""

import random
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pages
from measurement import FEWRNET_EXECUTABLE, print_header, print_row
from PIL import Image

import fewrnet
from fewrnet.ml.assets.store import AssetStore

TRAINING_PAGE_COUNT = 8
TEST_PAGE_COUNT = 20
UNMARKED_PAGE_COUNT = 200
MARK_COLOR = 20, 60, 90


def create_block_mask():
    """Return the 8-bit coverage of the mark."""
    cells = Image.fromarray(np.random.default_rng(0).random((12, 30)) < 0.6)
    return cells.resize((900, 360), Image.Resampling.NEAREST).convert("L")


def add_mark(page, seed):
    """Return `page` with the mark at a random position, size and opacity."""
    rng, mask = random.Random(seed), Image.new("L", page.size)
    width = round(page.width * rng.uniform(0.4, 0.7))
    top_left = rng.randrange(page.width - width), rng.randrange(page.height // 5, page.height // 2)
    mask.paste(create_block_mask().resize((width, width * 2 // 5)), top_left)
    return pages.blend_mark(page, mask, MARK_COLOR, rng.uniform(0.45, 0.7))


def evaluate_model(model_path, test_pages, unmarked_pages):
    """Return the mean PSNR on the marked `test_pages`, and the number of `unmarked_pages` that the model changes."""
    remover = fewrnet.Remover(model_path, threads=1)
    psnr_values = [
        cv2.PSNR(np.array(remover.clean(add_mark(page, seed)).image), np.array(page))
        for seed, page in enumerate(test_pages)
    ]
    return f"{np.mean(psnr_values):.1f}", sum(bool(remover.clean(page).marks) for page in unmarked_pages)


def write_training_inputs(directory, training_pages):
    """Write the inputs of `fewrnet adapt` in `directory`: marked/, clean/ and mark.png."""
    for name in ("marked", "clean"):
        (directory / name).mkdir()
    for index, page in enumerate(training_pages):
        page.save(directory / f"clean/{index}.png", compress_level=1)
        add_mark(page, f"given {index}").save(directory / f"marked/{index}.png", compress_level=1)
    mark = Image.new("RGBA", create_block_mask().size, MARK_COLOR)
    mark.putalpha(create_block_mask())
    mark.save(directory / "mark.png")


def benchmark_adapt(directory, model_path, option_groups):
    """Print the scores of the model before fine-tuning, and after one run with each of `option_groups`."""
    documents = AssetStore(Path.home() / ".cache/fewrnet/material", "validation").read_category("document")
    marked_count = TRAINING_PAGE_COUNT + TEST_PAGE_COUNT
    documents = random.Random(0).sample(documents, marked_count + UNMARKED_PAGE_COUNT)
    images = [Image.fromarray(pixels).convert("RGB") for pixels in documents[:marked_count]]
    test_sets = images[TRAINING_PAGE_COUNT:], documents[marked_count:]
    write_training_inputs(directory, images[:TRAINING_PAGE_COUNT])
    print_header(
        "Options", "Minutes", f"PSNR on {TEST_PAGE_COUNT} other pages", f"Of {UNMARKED_PAGE_COUNT} clean pages, changed"
    )
    print_row("Not adapted", "", *evaluate_model(model_path, *test_sets))
    model_options = ["--model", model_path] if model_path else []
    for options in option_groups:
        input_options = [] if "--pairs" in options else ["--mark", "mark.png", "--pages", "clean"]
        command = [FEWRNET_EXECUTABLE, "adapt", "-o", "adapted.onnx", "--overwrite", *model_options, *input_options]
        start_time = time.perf_counter()
        subprocess.run([*command, *options], cwd=directory, check=True)
        minutes = (time.perf_counter() - start_time) / 60
        print_row(" ".join(options), f"{minutes:.1f}", *evaluate_model(directory / "adapted.onnx", *test_sets))


if __name__ == "__main__":
    argument_groups = (list(words) for is_separator, words in groupby(sys.argv, "--".__eq__) if not is_separator)
    (_, *model_arguments), *option_groups = argument_groups
    model_path = Path(model_arguments[0]).resolve() if model_arguments else None
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark_adapt(Path(temp_directory), model_path, option_groups)
