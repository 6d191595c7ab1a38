"""Count the glyphs and signatures that removal loses, and the statuses that misreport it, on seeded synthetic pages."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from measurement import print_header, print_row
from pages import compute_fraction_removed
from PIL import Image
from stamped_pages import create_sample

import fewrnet

MIN_KEPT_CONTRAST = 0.5  # A pixel is kept if it has this fraction of its true contrast.
MIN_GLYPH_RETENTION = 0.5
MIN_SIGNATURE_RETENTION = 0.9
MIN_COVERED_FRACTION = 0.25  # Of a glyph's pixels, under the mark.
MIN_CLEANED_FRACTION = 0.6
MAX_PARTIAL_FRACTION = 0.9


def find_kept_pixels(image, target):
    """Return the pixels of the RGB `image` that have at least `MIN_KEPT_CONTRAST` of their contrast in `target`."""
    luma, target_luma = (cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32) for pixels in (image, target))
    background = cv2.dilate(cv2.blur(target_luma, (3, 3)), np.ones((11, 11), np.uint8))
    return background - luma >= MIN_KEPT_CONTRAST * (background - target_luma)


def measure_content_loss(sample, result):
    """Return how many glyphs are legible in `sample.marked` but not in `result`, and the signature's retention."""
    before, after = (find_kept_pixels(image, sample.target) for image in (sample.marked, result))
    lost_count = sum(after[glyph].mean() < MIN_GLYPH_RETENTION <= before[glyph].mean() for glyph in sample.glyphs)
    return int(lost_count), float((after | ~before)[sample.signature].mean())


def count_outcomes(remover, seed, directory):
    """Clean the page for `seed` through a file in `directory`, and return its counts."""
    sample, input_path, output_path = create_sample(seed), directory / "input.png", directory / "output.png"
    Image.fromarray(sample.marked).save(input_path, compress_level=1)
    output_path.unlink(missing_ok=True)
    status = remover.remove(input_path, output_path).status
    result = np.asarray(Image.open(output_path)) if output_path.exists() else sample.marked
    lost_count, signature_retention = measure_content_loss(sample, result)
    removed = compute_fraction_removed(sample.marked, result, sample.target)
    if lost_count or signature_retention < MIN_SIGNATURE_RETENTION:
        print(
            f"Seed {seed}, {sample.description}: {lost_count} glyphs lost, {signature_retention:.0%} of signature kept"
        )
    return {
        status: 1,
        "covered_glyphs": sum(sample.mark_mask[glyph].mean() > MIN_COVERED_FRACTION for glyph in sample.glyphs),
        "lost_glyphs": lost_count,
        "damaged_signatures": signature_retention < MIN_SIGNATURE_RETENTION,
        "false_cleaned": status == "cleaned" and removed < MIN_CLEANED_FRACTION,
        "well_removed": removed >= MAX_PARTIAL_FRACTION,
        "false_partial": status == "partial" and removed >= MAX_PARTIAL_FRACTION,
        "removed": removed,
    }


def main():
    """Print the totals as a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page-count", type=int, default=1000)
    parser.add_argument(
        "--first-seed", type=int, default=3000, help="lower seeds were used to develop the content guard"
    )
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    remover, totals = fewrnet.Remover(model=arguments.model, threads=1), Counter()
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.page_count):
            totals.update({key: float(value) for key, value in count_outcomes(remover, seed, Path(directory)).items()})
    print_header("Measure", "Count", "Out of")
    totals["pages"] = arguments.page_count
    for label, key, total_key in (
        ("Glyphs lost, out of those under a mark", "lost_glyphs", "covered_glyphs"),
        ("Signatures damaged", "damaged_signatures", "pages"),
        ("Files that are `cleaned`", "cleaned", "pages"),
        ("Files that are `partial`", "partial", "pages"),
        (f"`cleaned`, with under {MIN_CLEANED_FRACTION} of the error removed", "false_cleaned", "cleaned"),
        (f"`partial`, out of those with {MAX_PARTIAL_FRACTION} or more removed", "false_partial", "well_removed"),
    ):
        print_row(label, round(totals[key]), round(totals[total_key]))
    print(f"\nMean fraction of the error removed: {totals['removed'] / arguments.page_count:.3f}")


if __name__ == "__main__":
    main()
