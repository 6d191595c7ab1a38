"""Evaluation output: a Markdown table of metrics, and a contact sheet of images."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps
from tabulate import tabulate

from fewrnet.atomic_write import atomic_output
from fewrnet.ml.datasets.pairs import Pair
from fewrnet.ml.evaluation.methods import Method
from fewrnet.ml.evaluation.scoring import Scores

COLUMNS = {  # Metric name: (heading, decimal digits).
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 4),
    "lpips_vgg": ("LPIPS-VGG", 4),
    "rmse": ("RMSE", 2),
    "rmse_in_mask": ("RMSE in mask", 2),
    "mask_f1": ("Mask F1", 3),
    "mask_iou": ("Mask IoU", 3),
    "cer": ("CER", 3),
    "gflops": ("GFLOPs", 1),
}
CELL_SIZE_PX = 256
CAPTION_HEIGHT_PX = 22
MAX_SHEET_ROWS = 12


def format_table(rows: Iterable[tuple[str, Scores]]) -> str:
    """Format (label, scores) rows as a Markdown table, omitting metrics that no row has."""
    rows = list(rows)
    names = [name for name in COLUMNS if any(scores.get(name) is not None for _, scores in rows)]
    lines = []
    for label, scores in rows:
        cells = ("" if scores.get(name) is None else f"{scores[name]:.{COLUMNS[name][1]}f}" for name in names)
        lines.append([_escape_label(label), *cells])
    return tabulate(lines, ["Model", *(COLUMNS[name][0] for name in names)], "github", disable_numparse=True)


def _escape_label(label: str) -> str:
    """Escape Markdown syntax and replace control characters, because `label` can be a file name."""
    return re.sub(
        r"[|\\`*<\[]", r"\\\g<0>", "".join(character if character.isprintable() else "?" for character in label)
    )


def write_sheet(path: Path, pairs: Sequence[Pair], methods: Sequence[Method], overwrite: bool) -> None:
    """Write a PNG with one row per pair: the image and mask from each method, and then the targets."""
    names = [*(method.name for method in methods), "target"]
    sheet = Image.new("RGB", (2 * CELL_SIZE_PX * len(names), CAPTION_HEIGHT_PX + CELL_SIZE_PX * len(pairs)), "gray")
    for column, name in enumerate(names):
        ImageDraw.Draw(sheet).text((2 * CELL_SIZE_PX * column + 4, 3), name[-60:], "white", font_size=14)
    for row, pair in enumerate(pairs):
        results = [*(method.clean(pair.marked) for method in methods), (pair.clean, pair.mask)]
        for column, pixels in enumerate(array for result in results for array in result):
            cell = ImageOps.contain(Image.fromarray(pixels).convert("RGB"), (CELL_SIZE_PX - 2, CELL_SIZE_PX - 2))
            sheet.paste(cell, (CELL_SIZE_PX * column, CAPTION_HEIGHT_PX + CELL_SIZE_PX * row))
    with atomic_output(path, overwrite) as temp_path:
        sheet.save(temp_path, "PNG")
