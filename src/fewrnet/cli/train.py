"""The commands that create a model. Parameter names are option names. The commands need the `train` extra."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewrnet.cli.console import create_console, print_message
from fewrnet.cli.extras import require_extra
from fewrnet.errors import UsageError

DEFAULT_MATERIAL_DIRECTORY = Path("~/.cache/fewrnet/material")

PresetChoice = StrEnum("PresetChoice", ["laptop", "paper", "spatial", "unet", "wdnet", "splitnet"])
MaskLoss = StrEnum("MaskLoss", ["cross-entropy", "l1"])
Route = StrEnum("Route", ["plain", "late-layers", "low-penalty", "batchnorm", "fourier"])
MaterialDirectory = Annotated[
    Path, Option("--material", metavar="DIRECTORY", help="The directory of the training material.")
]
Device = Annotated[str | None, Option(help="A torch device.  [default: cuda if present]")]
ModelOutput = Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Steps = Annotated[int | None, Option(min=1, help="Schedule by steps instead of time, for a reproducible run.")]


def prepare_material(
    directory: MaterialDirectory = DEFAULT_MATERIAL_DIRECTORY,
    pages: Annotated[
        list[Path] | None, Option(metavar="DIRECTORY", help="Add your own pages, which must have no marks. Repeatable.")
    ] = None,
) -> None:
    """Download and render the openly licensed training material."""
    with require_extra("train"):
        from fewrnet.ml.assets.preparation import prepare_assets

    prepare_assets(directory.expanduser(), create_console(), pages or ())


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise UsageError(f"--{name.replace('_', '-')} must be finite and greater than 0, got {value:g}")


def train_model(
    run: Annotated[Path, Argument(help="The run directory. An existing run is resumed.")],
    minutes: Annotated[float, Option(help="The time limit of the whole run, summed over restarts.")] = 90,
    steps: Steps = None,
    preset: PresetChoice = PresetChoice.laptop,
    data: Annotated[Path | None, Option(metavar="DATASET", help="Train on pairs, not synthetic pages.")] = None,
    seed: int = 0,
    start_from: Annotated[Path | None, Option(metavar="CHECKPOINT", help="Begin with these weights.")] = None,
    width: Annotated[float, Option(help="The fraction of the preset's channels to use.")] = 1,
    size: Annotated[int | None, Option(min=64, help="The input size in pixels; a multiple of 32.")] = None,
    batch: Annotated[int | None, Option(min=1, help="Marked images per step.")] = None,
    learning_rate: float | None = None,
    high_frequency_penalty: Annotated[float, Option(min=0, help="For the paper and spatial presets.")] = 2,
    mask_loss: Annotated[MaskLoss, Option(help="For the paper and spatial presets.")] = MaskLoss["cross-entropy"],
    detector_only: Annotated[bool, Option("--detector-only", help="Train only the page detector.")] = False,
    watermarks_only: Annotated[bool, Option("--watermarks-only", help="Train only the general restorer.")] = False,
    stamps_only: Annotated[bool, Option("--stamps-only", help="Train only the stamp restorer.")] = False,
    device: Device = None,
    save_minutes: Annotated[float, Option(min=0, help="The interval between checkpoints.")] = 5,
    validation_batches: Annotated[int, Option(min=1)] = 32,
    material: MaterialDirectory = DEFAULT_MATERIAL_DIRECTORY,
) -> None:
    """Train a model."""
    _check_positive(minutes=minutes, width=width, learning_rate=learning_rate)
    if size and size % 32:
        raise UsageError(f"--size must be a multiple of 32, got {size}")
    flags = {"detector": detector_only, "watermarks": watermarks_only, "stamps": stamps_only}
    parts = [name for name, is_set in flags.items() if is_set]
    if len(parts) > 1:
        raise UsageError(f"--{parts[0]}-only cannot be combined with --{parts[1]}-only")
    with require_extra("train"):
        from fewrnet.ml.models.presets import PRESETS
        from fewrnet.ml.training import loop
        from fewrnet.ml.training.trainers import Hyperparameters

    config = loop.TrainingConfig(
        run,
        material.expanduser(),
        PRESETS[preset].scale_network(width, size),
        loop.Schedule(minutes, steps),
        dataset_directory=data,
        hyperparameters=Hyperparameters(
            batch, size, learning_rate, high_frequency_penalty, mask_loss.value, parts[0] if parts else None
        ),
        seed=seed,
        initial_checkpoint_path=start_from,
        device=device,
        save_interval_minutes=save_minutes,
        validation_batch_count=validation_batches,
    )
    loop.run_training(config, create_console())


def adapt_model(
    output: ModelOutput,
    pairs: Annotated[Path | None, Option(metavar="DATASET", help="Pairs of marked and clean images.")] = None,
    mark: Annotated[list[Path] | None, Option(metavar="IMAGE", help="The mark by itself. Repeatable.")] = None,
    pages: Annotated[list[Path] | None, Option(metavar="PATH", help="Clean images, PDFs or directories.")] = None,
    minutes: Annotated[float, Option(help="The training time.")] = 3,
    steps: Steps = None,
    route: Annotated[list[Route] | None, Option(help="How to adapt. Repeatable.")] = None,
    model: Annotated[Path | None, Option(help="The model to start from.  [default: the shipped one]")] = None,
    seed: int = 0,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Fine-tune the model on a specific mark, and write a model for --model."""
    _check_positive(minutes=minutes)
    if not (pairs or (mark and pages)):
        raise UsageError("give --pairs, or --mark with some clean --pages")
    with require_extra("train"):
        from fewrnet.ml import finetune
        from fewrnet.ml.training.loop import Schedule

    routes = frozenset(route or finetune.DEFAULT_ROUTES)
    schedule = Schedule(minutes, steps, finetune.WARMUP_STEPS)
    config = finetune.FinetuneConfig(pairs, mark or (), pages or (), routes, schedule, model, seed, device)
    psnr_before, psnr_after = finetune.finetune_model(config, output, overwrite, create_console())
    print_message(f"{output}: validation PSNR went from {psnr_before:.1f} to {psnr_after:.1f} dB")


def export_model(
    checkpoint: Annotated[Path, Argument(help="A run's weights.safetensors or state.safetensors.")],
    output: ModelOutput,
    material: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Calibrate on this material's validation split.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a checkpoint as a model for --model, verify it against torch, and calibrate it."""
    with require_extra("train"):
        from fewrnet.ml.export.export import export_checkpoint

    difference = export_checkpoint(checkpoint, output, overwrite, material and material.expanduser())
    print_message(f"{output}: {output.stat().st_size / 1e6:.1f} MB, within {difference:.1e} of torch")
