"""The training loop of `fewrnet train`. A run resumes from the last checkpoint in its directory."""

import json
import logging
import time
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import torch
from rich.console import Console
from rich.progress import Progress

from fewrnet.atomic_write import translate_write_errors
from fewrnet.errors import UsageError
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.samples import ArrayBatch, BatchShape, create_batch
from fewrnet.ml.datasets.sources import DatasetSource, SampleSource, SyntheticSource
from fewrnet.ml.datasets.splits import compute_fingerprint, split_dataset
from fewrnet.ml.devices import select_device
from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.network import Network
from fewrnet.ml.models.presets import Preset
from fewrnet.ml.models.pretrained import RESNET_18_REPOSITORY, load_pretrained_weights
from fewrnet.ml.synthesis.marks import MARK_GENERATOR_WEIGHTS, STAMP_GENERATOR_WEIGHTS
from fewrnet.ml.training.checkpoint import Checkpoint, TrainingState
from fewrnet.ml.training.detector_trainer import DetectorOnlyTrainer, DetectorTrainer
from fewrnet.ml.training.losses import Batch
from fewrnet.ml.training.reservoir import generate_replay_batches
from fewrnet.ml.training.trainers import Hyperparameters, PaperTrainer, Trainer
from fewrnet.ml.training.validation import validate_model

logger = logging.getLogger(__name__)

DECAY_FRACTION = 0.6  # The learning rate decays linearly to zero over this final fraction of a run.
STATE_FILENAME = "state.safetensors"
WEIGHTS_FILENAME = "weights.safetensors"
SETTING_LABELS = {
    "seed": "--seed",
    "data": "the training data's fingerprint",
    "batch_size": "--batch",
    "image_size": "--size",
    "learning_rate": "--learning-rate",
    "high_frequency_penalty": "--high-frequency-penalty",
    "mask_loss": "--mask-loss",
    "part": "the part to train",
}


@dataclass(frozen=True)
class Schedule:
    """The length of a run and its learning rate over time."""

    minutes: float  # The time limit of the whole run, summed over restarts.
    steps: int | None = None  # If set, the learning rate depends on the step, so the run is reproducible.
    warmup_steps: int = 100

    def compute_fraction_done(self, state: TrainingState) -> float:
        """Return the completed fraction of `steps` if it is set, and otherwise of `minutes`."""
        return state.step / self.steps if self.steps else state.minutes / self.minutes

    def is_finished(self, state: TrainingState) -> bool:
        """Return whether the step limit or the time limit is reached."""
        return self.compute_fraction_done(state) >= 1 or state.minutes >= self.minutes

    def compute_rate_factor(self, state: TrainingState) -> float:
        """Return the fraction of the peak learning rate for the next step."""
        return min((state.step + 1) / self.warmup_steps, 1, (1 - self.compute_fraction_done(state)) / DECAY_FRACTION)


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments of `fewrnet train`."""

    run_directory: Path
    material_directory: Path
    preset: Preset
    schedule: Schedule
    dataset_directory: Path | None = None  # If None, samples are synthesized from the material.
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    seed: int = 0
    initial_checkpoint_path: Path | None = None
    device: str | None = None
    save_interval_minutes: float = 5
    validation_batch_count: int = 32
    is_compiled: bool = False  # See `DetectorTrainer.compile_step`.


def run_training(config: TrainingConfig, console: Console) -> None:
    """Train until the schedule ends, and periodically write checkpoints, a log line and a preview image.

    Raises:
        UsageError: The checkpoint to start from has another preset, the data or settings differ from those of
            the run to resume, or training diverged.
        SetupError: The material, the checkpoint or the pretrained weights cannot be read.
    """
    training_source, validation_source, data_paths = _create_sources(config)
    trainer, state = initialize_trainer(config)
    validation_batches = create_fixed_batches(validation_source, trainer.batch_shape, config.validation_batch_count)
    directory = config.run_directory
    settings = {"seed": config.seed, "data": compute_fingerprint(data_paths), **asdict(config.hyperparameters)}
    _check_settings(state.settings, settings, directory)
    state.settings = settings
    loss_sums: Counter[str] = Counter()
    saved_step, saved_minutes = state.step, state.minutes
    for losses in run_steps(trainer, training_source, config.schedule, state, console):
        loss_sums.update(losses)
        if config.schedule.is_finished(state) or state.minutes - saved_minutes >= config.save_interval_minutes:
            checkpoint = Checkpoint.from_trainer(trainer, state)
            checkpoint.write(directory / STATE_FILENAME)
            checkpoint.to_weights_only().write(directory / WEIGHTS_FILENAME)
            with translate_write_errors(directory):
                metrics = validate_model(trainer, validation_batches, directory / f"step-{state.step:07}.png")
                mean_losses = {name: round(total / (state.step - saved_step), 4) for name, total in loss_sums.items()}
                _log_metrics(directory, state, metrics, mean_losses, console)
            saved_step, saved_minutes, loss_sums = state.step, state.minutes, Counter()


def run_steps(
    trainer: Trainer, source: SampleSource, schedule: Schedule, state: TrainingState, console: Console
) -> Iterator[dict[str, float]]:
    """Train until the schedule ends, advancing `state` in place. Time between iterations is not counted.

    Yields:
        The loss terms of each step.
    """
    with (
        closing(_generate_batches(trainer, source, state)) as batches,
        Progress(console=console, disable=not console.is_terminal, transient=True) as progress_bar,
    ):
        task_id = progress_bar.add_task("Training", total=1)
        while not schedule.is_finished(state):
            start_time = time.monotonic()
            losses = trainer.train_step(next(batches), state.step, schedule.compute_rate_factor(state))
            state.step += 1
            state.minutes += (time.monotonic() - start_time) / 60
            logger.debug("step %d: %s", state.step, losses)
            progress_bar.update(task_id, completed=schedule.compute_fraction_done(state))
            yield losses


def _generate_batches(trainer: Trainer, source: SampleSource, state: TrainingState) -> Generator[ArrayBatch | Batch]:
    cv2.setNumThreads(1)  # The parallelism is across samples.
    shape, device = trainer.batch_shape, trainer.device
    if device.type == "cuda" and shape.detector_size:
        free_bytes, _ = torch.cuda.mem_get_info(device)
        yield from generate_replay_batches(source, shape, state.batch_seed, device, free_bytes // 2)
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        while True:
            yield create_batch(source, state.batch_seed, shape, executor)


def create_fixed_batches(source: SampleSource, shape: BatchShape, batch_count: int) -> list[ArrayBatch]:
    """Create batches from constant seeds, for validation and calibration."""
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return [create_batch(source, f"check {index}", shape, executor) for index in range(batch_count)]


def _create_sources(config: TrainingConfig) -> tuple[SampleSource, SampleSource, list[Path]]:
    """Return the training source, the validation source, and the files that the training source reads."""
    if config.dataset_directory is None:
        assets, validation_assets = (
            AssetStore(config.material_directory, split) for split in ("training", "validation")
        )
        weights = STAMP_GENERATOR_WEIGHTS if config.hyperparameters.part == "stamps" else MARK_GENERATOR_WEIGHTS
        paths = sorted(assets.directory.glob("*/*.tif"))
        return SyntheticSource(assets, weights), SyntheticSource(validation_assets, weights), paths
    split = split_dataset(config.dataset_directory)
    paths = [path for record in split.train for path in record.paths if path]
    return DatasetSource(split.train), DatasetSource(split.test), paths


def _check_settings(stored: dict[str, Any], requested: dict[str, Any], run_directory: Path) -> None:
    """Reject a resume whose data or settings differ from the stored ones."""
    changes = [
        f"{SETTING_LABELS[name]} was {'unset' if value is None else value} "
        f"and is now {'unset' if requested[name] is None else requested[name]}"
        for name, value in stored.items()
        if requested[name] != value
    ]
    if changes:
        raise UsageError(
            f"cannot resume: {'; '.join(changes)}. To change them, train in a new directory with --start-from",
            run_directory,
        )


def create_trainer(
    network: Network, device: torch.device, hyperparameters: Hyperparameters, is_compiled: bool = False
) -> Trainer:
    """Create the trainer that suits `network`, and move the network to `device`.

    `is_compiled` applies to a network with a page detector on a CUDA device.

    Raises:
        UsageError: `network` lacks the part that `hyperparameters` selects.
    """
    part = hyperparameters.part
    if part == "stamps" and not network.preset.stamp_levels:
        raise UsageError("--stamps-only needs a network with a stamp restorer, such as the shipped checkpoint's")
    if network.detector is None:
        if part:
            raise UsageError(f"--{part}-only needs the laptop preset, got {network.preset.name}")
        return PaperTrainer(network, device, hyperparameters)
    trainer = (DetectorOnlyTrainer if part == "detector" else DetectorTrainer)(network, device, hyperparameters)
    if is_compiled and device.type == "cuda":
        trainer.compile_step()
    return trainer


def initialize_trainer(config: TrainingConfig) -> tuple[Trainer, TrainingState]:
    """Resume the run in `config.run_directory`, or else start from the initial checkpoint or from new weights.

    Raises:
        UsageError: The checkpoint's preset differs from `config.preset`.
    """
    device = select_device(config.device)
    torch.manual_seed(config.seed)
    state_path = config.run_directory / STATE_FILENAME
    checkpoint_path = state_path if state_path.exists() else config.initial_checkpoint_path
    if checkpoint_path is None:
        network = build_network(config.preset)
        if network.detector:
            network.detector.load_resnet_weights(load_pretrained_weights(RESNET_18_REPOSITORY))
        return create_trainer(network, device, config.hyperparameters, config.is_compiled), TrainingState(config.seed)
    checkpoint = Checkpoint.read(checkpoint_path)
    _check_preset(checkpoint.preset, config.preset, checkpoint_path)
    trainer = create_trainer(checkpoint.load_network(), device, config.hyperparameters, config.is_compiled)
    if checkpoint_path != state_path:
        return trainer, TrainingState(
            config.seed, earlier_minutes=checkpoint.state.total_minutes, generation=checkpoint.state.generation + 1
        )
    logger.info("%s: resuming at step %d", state_path, checkpoint.state.step)
    checkpoint.restore_trainer(trainer)
    return trainer, checkpoint.state


def _check_preset(stored: Preset, requested: Preset, path: Path) -> None:
    if stored.name != requested.name:
        raise UsageError(f"has the {stored.name} preset, not {requested.name}; give `--preset {stored.name}`", path)
    # An older checkpoint may add its skips or lack the stamp restorer, and continues with its own architecture.
    if (
        replace(stored, concatenates_skips=requested.concatenates_skips, stamp_levels=requested.stamp_levels)
        != requested
    ):
        stored_size, requested_size = (
            f"channels {'/'.join(map(str, preset.widths))}" + (f" at size {preset.view}" if preset.view else "")
            for preset in (stored, requested)
        )
        raise UsageError(f"has {stored_size}, but --width and --size give {requested_size}", path)


def _log_metrics(
    directory: Path, state: TrainingState, metrics: dict[str, float], losses: dict[str, float], console: Console
) -> None:
    entry = {"step": state.step, "minutes": round(state.minutes, 1), "validation": metrics, "losses": losses}
    with (directory / "log.jsonl").open("a") as log_file:
        log_file.write(json.dumps(entry) + "\n")
    summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
    console.print(f"step {state.step}, {state.minutes:.0f} min: {summary}", highlight=False, soft_wrap=True)
