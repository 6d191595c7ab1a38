"""Render the material from a pack that `pack_training.py` wrote, and train on it without network access.

Run the copy of this file that is inside the pack. The same command resumes an interrupted run.
"""

import argparse
import json
import logging
import math
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
from PIL import Image
from rich.console import Console

from fewrnet.errors import FewrnetError
from fewrnet.ml.assets.library import AssetLibrary
from fewrnet.ml.assets.preparation import TRAINING_COUNTS, generate_asset
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.training.checkpoint import Checkpoint
from fewrnet.ml.training.loop import Schedule, TrainingConfig, run_training
from fewrnet.ml.training.trainers import Hyperparameters

PACK_DIRECTORY = Path(__file__).resolve().parent
SPLIT_FRACTIONS = {"training": 1, "validation": 0.1}


@cache
def load_library(split: str) -> AssetLibrary:
    """Index the packed source files of `split`."""
    manifest = json.loads((PACK_DIRECTORY / "library.json").read_bytes())[split]
    fonts, images = (
        {role: [PACK_DIRECTORY / name for name in names] for role, names in manifest[group].items()}
        for group in ("fonts", "images")
    )
    return AssetLibrary(fonts, **images)


def render_asset(store: AssetStore, category: str, index: int) -> None:
    """Render one synthetic asset, unless it exists."""
    generate_asset(store, load_library(store.split), category, index)


def unpack_page(store: AssetStore, path: Path) -> None:
    """Decode one real page into the store, unless it exists."""
    if not store.has_asset(path.parent.name, path.stem):
        with Image.open(path) as image:
            store.write_asset(path.parent.name, path.stem, image.convert("RGB"))


def render_material(directory: Path, fraction: float) -> None:
    """Fill `directory` on all cores. Files are uncompressed, because Zstandard would need imagecodecs."""
    tasks = []
    for split, split_fraction in SPLIT_FRACTIONS.items():
        store = AssetStore(directory, split, compression=None)
        tasks += [partial(unpack_page, store, path) for path in (PACK_DIRECTORY / "pages" / split).glob("*/*.webp")]
        for category, count in TRAINING_COUNTS.items():
            asset_count = math.ceil(count * split_fraction * fraction)
            tasks += [partial(render_asset, store, category, index) for index in range(asset_count)]
    with ProcessPoolExecutor() as executor:
        for future in [executor.submit(task) for task in tasks]:
            future.result()


def main() -> None:
    """Parse the command line, render the material, and train."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path, help="where checkpoints are written")
    parser.add_argument("--minutes", type=float, required=True, help="the training time, after rendering")
    parser.add_argument("--save-minutes", type=float, default=2)
    parser.add_argument("--batch", type=int, default=48)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile", action="store_true", help="compile the step, and replay it as a CUDA graph")
    parser.add_argument("--validation-batches", type=int, default=4)
    parser.add_argument("--material", type=Path, default=PACK_DIRECTORY / "material", help="where to render")
    parser.add_argument("--fraction", type=float, default=1, help="of the default number of rendered assets")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.backends.cudnn.benchmark = True  # All batches have the same shape.
    checkpoint_path = PACK_DIRECTORY / "start.safetensors"
    try:
        render_material(arguments.material, arguments.fraction)
        config = TrainingConfig(
            arguments.run_directory,
            arguments.material,
            Checkpoint.read(checkpoint_path).preset,
            Schedule(arguments.minutes),
            hyperparameters=Hyperparameters(arguments.batch, learning_rate=arguments.learning_rate),
            seed=arguments.seed,
            initial_checkpoint_path=checkpoint_path,
            device=arguments.device,
            save_interval_minutes=arguments.save_minutes,
            validation_batch_count=arguments.validation_batches,
            is_compiled=arguments.compile,
        )
        run_training(config, Console(stderr=True))
    except FewrnetError as error:
        parser.exit(error.exit_code, f"error: {error}\n")


if __name__ == "__main__":
    main()
