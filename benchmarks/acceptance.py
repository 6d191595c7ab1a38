"""Measure a model's removal threshold and the calibration of its confidences on the validation split.

This requires the `train` extra and the assets that `fewrnet material` downloads.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from measurement import print_header, print_row

from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.export.calibration import CalibrationData, score_pages
from fewrnet.removal.model import OnnxModel

CONFIDENCE_THRESHOLDS = 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95
CONFIDENCE_BIN_EDGES = 0.5, 0.7, 0.8, 0.9, 0.95, 1


def print_threshold_table(real_pages, unmarked_pages, marked_pages):
    """Print the false positive rates and the recall at each threshold. Each page is a list of `ScoredDetection`."""
    print_header(
        "Threshold",
        f"Of {len(real_pages)} real pages, changed",
        f"Of {len(unmarked_pages)} with hard negatives, changed",
        f"Of {len(marked_pages)} pages' marks, removed",
    )
    for threshold in CONFIDENCE_THRESHOLDS:
        false_positive_rates = [
            np.mean([any(detection.confidence >= threshold for detection in page) for page in page_set])
            for page_set in (real_pages, unmarked_pages)
        ]
        recalls = [sum(recall for _, confidence, _, recall in page if confidence >= threshold) for page in marked_pages]
        print_row(threshold, *(f"{rate:.3f}" for rate in (*false_positive_rates, np.mean(recalls))))


def print_calibration_table(detections):
    """Print the precision of `detections` in each confidence bin."""
    _, confidences, labels, _ = np.array(detections).T
    print_header("Confidence", "Detections", "Their mean confidence", "Fraction that are marks")
    for low, high in pairwise(CONFIDENCE_BIN_EDGES):
        in_bin = (low < confidences) & (confidences <= high)
        print_row(f"{low} to {high}", in_bin.sum(), f"{confidences[in_bin].mean():.2f}", f"{labels[in_bin].mean():.2f}")


def main():
    """Parse the command line, and print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page_count", nargs="?", type=int, default=400, help="synthetic pages in each set")
    parser.add_argument("model", nargs="?", type=Path, help="an exported model (default: the shipped model)")
    arguments = parser.parse_args()
    model, asset_store = OnnxModel(arguments.model), AssetStore(Path.home() / ".cache/fewrnet/material", "validation")
    pages = score_pages(model, CalibrationData.from_material(asset_store, arguments.page_count))
    print("Slope {}, offset {}, threshold {}".format(*model.calibration))
    print_threshold_table(*pages)
    print_calibration_table(pages.detections)


if __name__ == "__main__":
    main()
