"""`fewrnet dataset`: write a reconstruction of the paper's benchmark."""

import hashlib
import json
import logging
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from fewrnet.atomic_write import translate_write_errors
from fewrnet.errors import OutputError
from fewrnet.ml import image_files
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets import pairs, textlogo
from fewrnet.ml.datasets.textlogo import MarkStyle
from fewrnet.ml.random_source import RandomSource

logger = logging.getLogger(__name__)

SPLITS = {"train": "training", "test": "validation"}
STYLES_PER_SPLIT = 15
NOTICE = "A reconstruction by the protocol of the FE-WRNet paper, section 3.1. It is not the authors' TextLogo data."
LICENSES = {
    "text": "Pages: CC BY 4.0. Their emblems come from the same sources as fewrnet's marks.",
    "photo": "Photos: under their packages' licences, which fewrnet's model card lists.",
    "own pages": "Pages: given by whoever made this dataset, and under their terms.",
    "marks": "Marks: CC BY 4.0, with shapes from Twemoji (CC BY 4.0), Tabler Icons (MIT), Simple Icons (CC0; brands "
    "remain their owners' trademarks) and Openclipart (public domain).",
    "own marks": "Marks: given by whoever made this dataset, and under their terms.",
}


@dataclass(frozen=True)
class DatasetConfig:
    """The parameters of a dataset.

    Attributes:
        material_directory: The root of the asset store.
        train_count: The number of training pairs.
        test_count: The number of test pairs.
        size: The width and height of each image in pixels.
        seed: The random seed.
        use_photos: Whether the backgrounds are photos instead of text pages.
        page_paths: The user's pages, which replace the material's.
        mark_paths: The user's marks, which replace the material's.
    """

    material_directory: Path
    train_count: int = 2000
    test_count: int = 200
    size: int = textlogo.DEFAULT_SIZE_PX
    seed: int = 0
    use_photos: bool = False
    page_paths: Sequence[Path] = ()
    mark_paths: Sequence[Path] = ()

    @property
    def category(self) -> str:
        """The asset category of the background images."""
        return "own pages" if self.page_paths else "photo" if self.use_photos else "text"


def write_dataset(output_directory: Path, config: DatasetConfig) -> str:
    """Write a dataset atomically.

    Returns:
        A fingerprint of the pixels, as 16 hexadecimal digits.

    Raises:
        OutputError: `output_directory` is not empty or not writable.
        SetupError: The material is missing.
    """
    with translate_write_errors(output_directory):
        if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
            raise OutputError("exists and is not an empty directory", output_directory)
        output_directory.resolve().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fewrnet-", dir=output_directory.resolve().parent) as temp_directory:
            fingerprint = _write_splits(
                Path(temp_directory, "dataset"), config, user_asset_directory=Path(temp_directory)
            )
            Path(temp_directory, "dataset").replace(output_directory.resolve())
    return fingerprint


def _write_splits(directory: Path, config: DatasetConfig, user_asset_directory: Path) -> str:
    _import_user_assets(config, user_asset_directory)
    digest, style_ids = hashlib.sha256(), {}
    for split, count in (("train", config.train_count), ("test", config.test_count)):
        pages = AssetStore(user_asset_directory if config.page_paths else config.material_directory, SPLITS[split])
        styles = _select_styles(
            config, AssetStore(user_asset_directory if config.mark_paths else config.material_directory, SPLITS[split])
        )
        logger.info("split %s: writing %d pairs with %d mark styles", split, count, len(styles))
        for part in pairs.PARTS:
            (directory / split / part).mkdir(parents=True)
        with ThreadPoolExecutor() as executor:
            for pixels_digest in executor.map(
                partial(_write_record, directory / split, config, pages, styles), range(count)
            ):
                digest.update(pixels_digest)
        style_ids[split] = {f"{index:05}": f"{split}-{index % len(styles)}" for index in range(count)}
    manifest = {
        "fewrnet_dataset": pairs.FORMAT_VERSION,
        "notice": NOTICE,
        "licence": [LICENSES[config.category], LICENSES["own marks" if config.mark_paths else "marks"]],
        "seed": config.seed,
        "size": config.size,
        "fingerprint": digest.hexdigest()[:16],
        "styles": style_ids,
    }
    (directory / pairs.MANIFEST_NAME).write_text(json.dumps(manifest, indent=1))
    return digest.hexdigest()[:16]


def _import_user_assets(config: DatasetConfig, root: Path) -> None:
    """Hold out one page in ten and every second mark for testing. A single one goes into both splits."""
    training_store, test_store = (AssetStore(root, split) for split in SPLITS.values())
    marks = map(image_files.read_mark, image_files.expand_paths(config.mark_paths))
    for category, images, test_interval in (
        ("own marks", marks, 2),
        ("own pages", image_files.read_pages(config.page_paths), 10),
    ):
        write_image, only_image = AssetStore.write_artwork if category == "own marks" else AssetStore.write_asset, None
        for index, image in enumerate(images):
            write_image(test_store if index % test_interval == 1 else training_store, category, f"{index:05}", image)
            only_image = image if index == 0 else None
        if only_image:
            write_image(test_store, category, "00000", only_image)


def _select_styles(config: DatasetConfig, store: AssetStore) -> list[MarkStyle]:
    if config.mark_paths:
        return [MarkStyle(artwork, (0, 0, 0)) for artwork in store.read_category("own marks")]
    rng = RandomSource(f"styles {config.seed} {store.split}")
    styles: dict[bytes, MarkStyle] = {}
    for category in islice(cycle(textlogo.STYLE_CATEGORIES), 10 * STYLES_PER_SPLIT):
        style = textlogo.sample_style(store, category, rng)
        styles.setdefault(style.artwork.tobytes(), style)  # Repeated artwork counts as one style.
        if len(styles) == STYLES_PER_SPLIT:
            break
    return list(styles.values())


def _write_record(
    directory: Path, config: DatasetConfig, pages: AssetStore, styles: list[MarkStyle], index: int
) -> bytes:
    rng = RandomSource(f"record {config.seed} {directory.name} {index}")
    pair = textlogo.create_pair(pages, config.category, styles[index % len(styles)], config.size, rng)
    for name, part in vars(pair).items():
        Image.fromarray(part).save(directory / name / f"{index:05}.png", compress_level=3)
    return hashlib.sha256(pair.marked.tobytes() + pair.clean.tobytes()).digest()
