"""`fewrnet adapt`: fine-tunes an exported model on a user's pairs or mark, by the routes of section 4.3.2."""

import copy
import logging
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from rich.console import Console
from torch import nn
from torch.nn import functional as F

from fewrnet.atomic_write import atomic_output
from fewrnet.errors import UsageError
from fewrnet.imageops import ImageArray
from fewrnet.ml import image_files
from fewrnet.ml.assets.builtin import add_builtin_assets
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.pairs import Record
from fewrnet.ml.datasets.sources import DatasetSource, MixedSource, SampleSource, SyntheticSource
from fewrnet.ml.datasets.splits import DatasetSplit, split_dataset
from fewrnet.ml.devices import select_device
from fewrnet.ml.export.calibration import CalibrationData
from fewrnet.ml.export.export import (
    BUILTIN_CALIBRATION_PAGE_COUNT,
    BUILTIN_VALIDATION_ASSET_COUNT,
    read_network,
    write_model,
)
from fewrnet.ml.models.detector import DetectorPrediction
from fewrnet.ml.models.network import Network
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis import marks
from fewrnet.ml.training.checkpoint import TrainingState
from fewrnet.ml.training.detector_trainer import DetectorTrainer
from fewrnet.ml.training.loop import Schedule, create_fixed_batches, run_steps
from fewrnet.ml.training.losses import HARD_NEGATIVE_PIXEL_COUNT, Batch, Losses, compute_visible_error
from fewrnet.ml.training.objectives import LAMBDA_H, compute_wavelet_loss
from fewrnet.ml.training.trainers import Hyperparameters, Predictions
from fewrnet.ml.training.validation import validate_model
from fewrnet.paths import check_not_input, get_file_id
from fewrnet.removal.model import DEFAULT_MODEL_PATH

logger = logging.getLogger(__name__)

DEFAULT_ROUTES = ("plain",)
WARMUP_STEPS = 10
BATCH_SIZE = 4
LEARNING_RATE = 3e-4
VALIDATION_BATCH_COUNT = 6
MIN_REFERENCE_LOGIT = -9  # An unmarked pixel's logit may rise to this value without a penalty.
LOW_HIGH_FREQUENCY_PENALTY = 0.5
LATE_LAYER_PATTERN = re.compile(
    r"detector\.(wavelet|merge|head)|(stamp_)?(localizer\.(encoders\.[23]|upsamplers|decoders|head)|restorer)"
)
SPECTRUM_SIZE_PX = 64
MAX_STYLE_CYCLES_PER_PAGE = 4  # Fourier mixing replaces the amplitudes up to this frequency.
MAX_PAGE_COUNT = 200
HELD_OUT_PAGE_PERIOD = 10  # The second page of `--pages`, and every tenth after it, is held out.


@dataclass(frozen=True)
class FinetuneConfig:
    """The arguments of `fewrnet adapt`."""

    pairs_directory: Path | None
    mark_paths: Sequence[Path]
    page_paths: Sequence[Path]
    routes: frozenset[str]
    schedule: Schedule
    model_path: Path | None = None  # None selects the shipped model.
    seed: int = 0
    device: str | None = None


class FinetuneTrainer(DetectorTrainer):
    """Adds the wavelet loss, and a penalty on new false positives relative to the original detector."""

    def __init__(self, network: Network, device: torch.device, routes: frozenset[str]) -> None:
        for name, parameter in network.named_parameters():
            parameter.requires_grad_("late-layers" not in routes or bool(LATE_LAYER_PATTERN.match(name)))
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train("batchnorm" in routes)
        self.high_frequency_penalty = LOW_HIGH_FREQUENCY_PENALTY if "low-penalty" in routes else LAMBDA_H
        super().__init__(network, device, Hyperparameters(batch_size=BATCH_SIZE, learning_rate=LEARNING_RATE))
        assert self.ema_model.detector
        self.reference_detector = copy.deepcopy(self.ema_model.detector)

    def compute_losses(self, predictions: Predictions, detection: DetectorPrediction, batch: Batch) -> Losses:
        """Return the training loss terms and the two fine-tuning terms."""
        errors = torch.cat([compute_visible_error(prediction.fused, batch) for prediction in predictions.values()])
        wavelet_loss = len(predictions) * compute_wavelet_loss(errors, self.high_frequency_penalty)
        # A few pages do not cover all content that must be kept, so penalize any logit increase on unmarked pixels.
        with torch.no_grad(), self.enable_autocast():
            reference_logit = self.reference_detector(batch["view"]).mask_logit.clamp(min=MIN_REFERENCE_LOGIT)
        is_unmarked = F.max_pool2d(batch["view_mask"], 9, 1, 4) == 0
        increase = F.relu(detection.mask_logit - reference_logit) * is_unmarked
        drift_loss = 4 * increase.mean() + 0.15 * increase.flatten(1).topk(HARD_NEGATIVE_PIXEL_COUNT).values.mean()
        # The wavelet loss replaces the edge loss, so that `high_frequency_penalty` alone weighs high frequencies.
        losses = super().compute_losses(predictions, detection, batch)
        losses = {name: loss for name, loss in losses.items() if not name.endswith("edges")}
        return losses | {"wavelet": 3 * wavelet_loss, "drift": drift_loss}


def finetune_model(config: FinetuneConfig, output_path: Path, overwrite: bool, console: Console) -> tuple[float, float]:
    """Fine-tune a model and write it to `output_path`, atomically.

    Returns:
        The PSNR in dB before and after, on held-out pairs and on held-out pages with the user's mark.

    Raises:
        UsageError: The model has no page detector.
        OutputError: `output_path` is an input, or exists and `overwrite` is false.
    """
    split = split_dataset(config.pairs_directory) if config.pairs_directory else DatasetSplit([], [])
    input_paths = [
        config.model_path or DEFAULT_MODEL_PATH,
        *config.mark_paths,
        *config.page_paths,
        *(path for record in split.train + split.test for path in record.paths if path),
    ]
    check_not_input(set(map(get_file_id, input_paths)), output_path)
    with atomic_output(output_path, overwrite) as temp_path, tempfile.TemporaryDirectory() as asset_directory:
        network, earlier_minutes, prior = read_network(config.model_path)
        if network.detector is None:
            raise UsageError(
                f"--model must have the laptop preset, got {network.preset.name}; use `fewrnet train --data`",
                config.model_path,
            )
        assets, held_out_assets = _create_assets(Path(asset_directory), config, split)
        user_source = _create_user_source(config, assets, split.train)
        held_out_source = _create_user_source(config, held_out_assets, split.test)
        logger.info("fine-tuning with %d pairs; routes: %s", len(split.train), ", ".join(sorted(config.routes)))
        torch.manual_seed(config.seed)
        trainer = FinetuneTrainer(network, select_device(config.device), config.routes)
        state = TrainingState(config.seed, earlier_minutes=earlier_minutes)
        validation_batches = create_fixed_batches(held_out_source, trainer.batch_shape, VALIDATION_BATCH_COUNT)
        psnr_before = validate_model(trainer, validation_batches)["psnr"]
        for _ in run_steps(
            trainer, MixedSource((user_source, SyntheticSource(assets))), config.schedule, state, console
        ):
            pass
        psnr_after = validate_model(trainer, validation_batches)["psnr"]
        calibration_source = MixedSource((held_out_source, SyntheticSource(held_out_assets)))
        write_model(
            trainer.ema_model,
            state,
            temp_path,
            CalibrationData(calibration_source, BUILTIN_CALIBRATION_PAGE_COUNT),
            prior,
        )
    return psnr_before, psnr_after


def _create_user_source(config: FinetuneConfig, assets: AssetStore, records: list[Record]) -> SampleSource:
    """Mix the user's pairs with synthetic pages that have the user's marks."""
    sources: list[SampleSource] = [DatasetSource(records)] if records else []
    if config.mark_paths:
        sources.append(SyntheticSource(assets, {marks.create_user_mark: 1}))
    return MixedSource(tuple(sources))


def _create_assets(directory: Path, config: FinetuneConfig, split: DatasetSplit) -> tuple[AssetStore, AssetStore]:
    """Return training and held-out stores with the user's marks, disjoint pages, and built-in assets."""
    assets, held_out_assets = AssetStore(directory), AssetStore(directory, "validation")
    for index, path in enumerate(image_files.expand_paths(config.mark_paths)):
        mark = image_files.read_mark(path)
        for store in (assets, held_out_assets):
            store.write_artwork("own marks", str(index), mark)
    for index, page in enumerate(islice(image_files.read_pages(config.page_paths), MAX_PAGE_COUNT)):
        (held_out_assets if index % HELD_OUT_PAGE_PERIOD == 1 else assets).write_asset("document", str(index), page)
    for store, records in zip((assets, held_out_assets), split, strict=True):
        clean_paths = [clean_path for record in records if (clean_path := record.paths[1])]
        for index, page in enumerate(islice(image_files.read_pages(clean_paths), MAX_PAGE_COUNT)):
            store.write_asset("document", f"pair-{index}", page)
    add_builtin_assets(assets)
    add_builtin_assets(held_out_assets, BUILTIN_VALIDATION_ASSET_COUNT)
    if "fourier" in config.routes:
        # An AssetStore caches its file list, so read through a temporary instance.
        reader, rng = AssetStore(directory), RandomSource(config.seed)
        for index, pixels in enumerate(reader.read_category("typeset")):
            styled = transfer_fourier_style(reader.sample_asset("document", rng), pixels)
            assets.write_asset("typeset", f"{index:05}", Image.fromarray(styled))
    return assets, held_out_assets


def transfer_fourier_style(style: ImageArray, page: ImageArray) -> ImageArray:
    """Give `page` the low-frequency amplitudes of `style`, and keep its phases (Yang and Soatto, 2020).

    Args:
        style: A uint8 gray or RGB image of any size.
        page: A uint8 gray or RGB image.

    Returns:
        A uint8 RGB image with the height and width of `page`.
    """
    planar_style, planar_page = (
        torch.tensor(np.atleast_3d(image)).permute(2, 0, 1).expand(3, -1, -1).float() for image in (style, page)
    )
    style_spectrum, page_spectrum = (
        torch.fft.fft2(F.adaptive_avg_pool2d(image, SPECTRUM_SIZE_PX)) for image in (planar_style, planar_page)
    )
    is_low = torch.fft.fftfreq(SPECTRUM_SIZE_PX, 1 / SPECTRUM_SIZE_PX).abs() <= MAX_STYLE_CYCLES_PER_PAGE
    spectrum_delta = torch.polar(style_spectrum.abs(), page_spectrum.angle()) - page_spectrum
    delta = torch.fft.ifft2(spectrum_delta * (is_low[:, None] & is_low)).real
    styled = planar_page + F.interpolate(delta[None], page.shape[:2], mode="bicubic")[0]
    return np.asarray(styled.round().clamp(0, 255).byte().permute(1, 2, 0).contiguous())
