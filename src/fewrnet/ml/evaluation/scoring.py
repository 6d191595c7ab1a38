"""`fewrnet evaluate`: the mean of each metric, for each method, over a dataset's test images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch
from rich.console import Console
from rich.progress import track

from fewrnet.errors import LimitError
from fewrnet.imageops import ImageArray, Mask
from fewrnet.ml.datasets import pairs
from fewrnet.ml.datasets.pairs import Pair, Record
from fewrnet.ml.evaluation import metrics, ocr
from fewrnet.ml.evaluation.methods import Method
from fewrnet.ml.models.loss_networks import LPIPS

CHUNK_SIZE = 20  # The number of images per Tesseract process.
MIN_IMAGE_SIZE_PX = 16  # LPIPS halves an image four times.
type Scores = dict[str, float | None]


@dataclass(frozen=True)
class EvaluationConfig:
    """The metrics to compute, and the square size to resize images to, if any."""

    device: torch.device
    image_size: int | None = None
    use_lpips: bool = True
    languages: str | None = "eng+chi_sim"  # None disables OCR.

    def load_pair(self, record: Record) -> Pair:
        """Load and resize a pair, raising `LimitError` if it is too small to evaluate."""
        pair = pairs.load_pair(record).resize_to_square(self.image_size) if self.image_size else pairs.load_pair(record)
        if min(pair.mask.shape) < MIN_IMAGE_SIZE_PX:
            height, width = pair.mask.shape
            raise LimitError(
                f"is {width} x {height} pixels; expected at least {MIN_IMAGE_SIZE_PX} per side", record.path
            )
        return pair


@dataclass
class _Accumulator:
    metric_values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    character_error_count: int = 0


def evaluate_methods(
    records: list[Record], methods: Sequence[Method], config: EvaluationConfig, console: Console
) -> list[Scores]:
    """Return the mean metrics of each method on `records`, in the order of `methods`."""
    lpips = LPIPS().to(config.device) if config.use_lpips else None
    accumulators, character_count = [_Accumulator() for _ in methods], 0
    for start in track(range(0, len(records), CHUNK_SIZE), "Scoring", console=console, disable=not console.is_terminal):
        chunk = [config.load_pair(record) for record in records[start : start + CHUNK_SIZE]]
        outputs = [[method.clean(pair.marked) for method in methods] for pair in chunk]
        for pair, results in zip(chunk, outputs, strict=True):
            _accumulate_image_metrics(accumulators, pair, results, lpips, config.device)
        if config.languages:
            references = ocr.recognize_text([pair.clean for pair in chunk], config.languages)
            character_count += sum(map(len, references))
            for index, accumulator in enumerate(accumulators):
                texts = ocr.recognize_text([results[index][0] for results in outputs], config.languages)
                accumulator.character_error_count += sum(
                    map(ocr.count_character_errors, texts, references, strict=True)
                )
    return [
        {name: fmean(values) for name, values in accumulator.metric_values.items()}
        | {
            "cer": accumulator.character_error_count / character_count if character_count else None,
            "gflops": method.gigaflops,
        }
        for method, accumulator in zip(methods, accumulators, strict=True)
    ]


def _accumulate_image_metrics(
    accumulators: list[_Accumulator],
    pair: Pair,
    results: list[tuple[ImageArray, Mask]],
    lpips: LPIPS | None,
    device: torch.device,
) -> None:
    """Append the metrics of each method's cleaned image and mask in `results` to that method's accumulator."""
    distances = metrics.compute_lpips(lpips, [image for image, _ in results], pair.clean, device) if lpips else []
    for index, (accumulator, (cleaned, mask)) in enumerate(zip(accumulators, results, strict=True)):
        for name, value in metrics.compute_pixel_metrics(cleaned, mask, pair).items():
            accumulator.metric_values[name].append(value)
        if lpips:
            accumulator.metric_values["lpips_vgg"].append(distances[index])
