"""Pack the code, the material and a checkpoint for a training run on a host without network access.

Rendered material takes gigabytes, so the pack has the real pages and a sample of the source fonts and images instead.
`train_offline.py` renders the rest on the host. See docs/training.md.
"""

import argparse
import ast
import hashlib
import json
import shutil
from functools import cache
from pathlib import Path

import faker
import tifffile
from fontTools import subset
from PIL import Image

from fewrnet.ml.assets.library import AssetLibrary
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.random_source import RandomSource

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
MIN_HOST_PYTHON_VERSION = 3, 12
MAX_FILE_COUNTS = {"photos": 300, "icons": 6000, "emoji": 1500, "clip_art": 1100, "cutouts": 600}
MAX_IMAGE_SIZES_PX = {"photos": 1200, "clip_art": 640, "cutouts": 640}
PAGE_CATEGORIES = "document", "scan"
WEBP_QUALITY = 90


def copy_code(output_directory: Path) -> None:
    """Copy the package and the launcher, translated to syntax that the host's Python accepts."""
    source_directory = REPOSITORY_ROOT / "src"
    paths = {path: path.relative_to(source_directory) for path in source_directory.glob("fewrnet/**/*.py")}
    paths[REPOSITORY_ROOT / "scripts/train_offline.py"] = Path("train_offline.py")
    for path, relative_path in paths.items():
        # Python 3.14 defers annotations by default. `unparse` restores the parentheses that `except A, B` omits.
        code = "from __future__ import annotations\n" + ast.unparse(ast.parse(path.read_bytes()))
        ast.parse(code, path, feature_version=MIN_HOST_PYTHON_VERSION)
        (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / relative_path).write_text(code, "utf-8")


def sample_paths(paths: list[Path], count: float) -> list[Path]:
    """Return a reproducible sample of about `count` paths, and at least one if there are any."""
    return RandomSource("pack").sample(paths, min(len(paths), max(1, round(count))))


@cache
def get_chinese_characters() -> str:
    """Return every character that Chinese assets can contain: GB 2312, and those in the text generators."""
    gb2312 = b"".join(bytes((row, cell)) for row in range(0xA1, 0xF8) for cell in range(0xA1, 0xFF))
    generator_paths = [
        *Path(faker.__file__).parent.glob("providers/*/zh_CN/*.py"),
        *REPOSITORY_ROOT.glob("src/fewrnet/ml/assets/*.py"),
    ]
    return gb2312.decode("gb2312", "ignore") + "".join(path.read_text("utf-8") for path in generator_paths)


def pack_file(path: Path, role: str, output_directory: Path) -> str:
    """Copy a source file, reduced in size if its role allows it, and return its path inside the pack."""
    suffix = ".webp" if role in MAX_IMAGE_SIZES_PX else ".otf" if role == "chinese" else path.suffix
    relative_path = f"library/{hashlib.sha256(bytes(path)).hexdigest()[:16]}{suffix}"
    output_path = output_directory / relative_path
    if output_path.exists():  # Both splits use the same text fonts.
        return relative_path
    output_path.parent.mkdir(exist_ok=True)
    if role in MAX_IMAGE_SIZES_PX:
        with Image.open(path) as image:
            converted = image.convert("RGB" if role == "photos" else "RGBA")
        converted.thumbnail((MAX_IMAGE_SIZES_PX[role],) * 2)
        converted.save(output_path, quality=WEBP_QUALITY, method=0)
    elif role == "chinese":
        options = subset.Options(font_number=0, layout_features=[])
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=get_chinese_characters())
        with subset.load_font(path, options) as font:
            subsetter.subset(font)
            subset.save_font(font, output_path, options)
    else:
        shutil.copy(path, output_path)
    return relative_path


def pack_split(store: AssetStore, fraction: float, output_directory: Path) -> dict[str, dict[str, list[str]]]:
    """Pack `fraction` of one split's source files and real pages, and return their paths by role."""
    library = AssetLibrary.from_packages(store.root / "packages", store.split)
    sources = {
        "fonts": {role: sample_paths(paths, fraction * len(paths)) for role, paths in library.fonts.items()},
        "images": {
            role: sample_paths(getattr(library, role), fraction * count) for role, count in MAX_FILE_COUNTS.items()
        },
    }
    for category in PAGE_CATEGORIES:
        page_paths = sorted((store.directory / category).glob("*.tif"))
        page_directory = output_directory / "pages" / store.split / category
        page_directory.mkdir(parents=True)
        for path in sample_paths(page_paths, fraction * len(page_paths)):
            page = Image.fromarray(tifffile.imread(path))
            page.save(page_directory / f"{path.stem}.webp", quality=WEBP_QUALITY, method=0)
    return {
        group: {role: [pack_file(path, role, output_directory) for path in paths] for role, paths in roles.items()}
        for group, roles in sources.items()
    }


def main() -> None:
    """Parse the command line, and write the pack."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="a new directory")
    parser.add_argument("--material", type=Path, default=Path.home() / ".cache/fewrnet/material")
    parser.add_argument("--start-from", type=Path, default=REPOSITORY_ROOT / "checkpoints/laptop.safetensors")
    parser.add_argument("--fraction", type=float, default=1, help="of the default number of pages, fonts and images")
    arguments = parser.parse_args()
    output_directory = arguments.output_directory
    if not (arguments.material / "packages").is_dir():
        parser.error(f"{arguments.material} has no packages; run `fewrnet material`")
    if output_directory.exists():
        parser.error(f"{output_directory} exists; expected a new directory")
    copy_code(output_directory)
    shutil.copy(arguments.start_from, output_directory / "start.safetensors")
    manifest = {
        split: pack_split(AssetStore(arguments.material, split), arguments.fraction, output_directory)
        for split in ("training", "validation")
    }
    (output_directory / "library.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    main()
