"""The openly licensed packages that the training material is rendered from."""

import json
import re
import subprocess
import tarfile
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from fewrnet.errors import SetupError

VERSION_FILE_NAME = "fewrnet-version.txt"
DOCUMENTS = (
    "debian-reference-en", "debian-reference-zh-cn", "debmake-doc", "python-reportlab-doc", "python-tables-doc",
    "texlive-lang-chinese", "texlive-latex-extra-doc", "texlive-latex-recommended-doc", "texlive-pictures-doc",
    "texlive-publishers-doc", "yosys-doc", "context", "texlive-games", "texlive-humanities-doc", "texlive-lang-arabic",
    "texlive-lang-japanese", "texlive-music", "texlive-science-doc",
)  # fmt: skip
# These packages are held out, so validation measures generalization to other authors' pages.
VALIDATION_DOCUMENTS = (
    "asymptote-doc", "gnuplot-doc", "r-doc-pdf", "texlive-lang-european", "texlive-lang-german", "texlive-luatex",
    "texlive-metapost-doc", "texlive-xetex",
)  # fmt: skip
TEXT_FONTS = (
    "fonts-crosextra-carlito", "fonts-dejavu-core", "fonts-liberation2", "fonts-roboto-unhinted", "fonts-urw-base35",
)  # fmt: skip
CHINESE_FONTS = ("fonts-arphic-ukai", "fonts-lxgw-wenkai", "fonts-noto-cjk")
HAND_FONTS = ("fonts-breip", "fonts-dancingscript", "fonts-dkg-handwriting", "fonts-kristi")
DISPLAY_FONTS = ("fonts-aenigma",)
PHOTOS = (
    "lomiri-wallpapers", "lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04", "mate-backgrounds",
    "plasma-workspace-wallpapers", "wesnoth-1.16-data",
)  # fmt: skip
CLIP_ART = ("openclipart-png",)
CUTOUTS = ("tuxpaint-stamps-default", "wesnoth-1.16-data")  # Photographed objects and painted figures.
FONTS = TEXT_FONTS + CHINESE_FONTS + HAND_FONTS + DISPLAY_FONTS
DEBIAN_PACKAGES = tuple(dict.fromkeys(DOCUMENTS + VALIDATION_DOCUMENTS + FONTS + PHOTOS + CLIP_ART + CUTOUTS))
NPM_PACKAGES = {"simple-icons": "simple-icons", "tabler-icons": "@tabler/icons", "twemoji-svg": "@twemoji/svg"}

# A source that contains a mark would be a clean target that trains the model to keep marks.
POSSIBLE_MARK_PATTERN = re.compile(
    r"water.?mark|draft|background|wallpaper|stamp|eso-?pic|seal|coffee|水印", re.IGNORECASE
)
# These contain a mark that the pattern misses. The list is model-labelled, from the detector's output.
MARKED_DOCUMENT_PATHS = (
    "contents/mission-statement.pdf", "example/NPBT_exsamle.pdf",
    "xcookybooky/example/example.pdf", "figures/scan-copyright.pdf",
    "fixdif/fixdif-zh-cn.pdf", "milog/milog-example.pdf",
    "nihbiosketch/example-nihbiosketch.pdf", "pdfslide/demo.pdf",
    "pgfornament-han/heavenlyclouds-sample.pdf", "scrlttr2copy/letter-copy-test.pdf",
    "skeyval/skeyval-pokayoke1.pdf", "skeyval/skeyval-pokayoke2.pdf",
    "udesoftec/udesoftec-cover-uba.pdf", "xebaposter/poster-fa.pdf",
)  # fmt: skip


def fetch_package(name: str, package_directory: Path) -> None:
    """Download a package and unpack it into `package_directory / name`, unless that directory exists.

    Raises:
        SetupError: The package manager is missing, or the download failed.
    """
    if (package_directory / name).exists():
        return
    package_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=package_directory) as temp_directory:
        unpacked_directory = Path(temp_directory, "unpacked")
        if name in NPM_PACKAGES:
            _run_command(["npm", "pack", NPM_PACKAGES[name]], temp_directory)
            with tarfile.open(next(Path(temp_directory).glob("*.tgz"))) as archive:
                archive.extractall(unpacked_directory, filter="data")
            version = json.loads((unpacked_directory / "package/package.json").read_bytes())["version"]
        else:
            _run_command(["apt-get", "download", name], temp_directory)
            archive_name = next(Path(temp_directory).glob("*.deb")).name
            _run_command(["dpkg-deb", "-x", archive_name, unpacked_directory.name], temp_directory)
            version = _run_command(["dpkg-deb", "-f", archive_name, "Version"], temp_directory).strip()
        (unpacked_directory / VERSION_FILE_NAME).write_text(version)
        unpacked_directory.rename(package_directory / name)


def write_versions(package_directory: Path, output_path: Path) -> None:
    """Write each package's version as JSON. It is null for a package that fewrnet 0.5 or earlier downloaded."""
    paths = {name: package_directory / name / VERSION_FILE_NAME for name in sorted([*DEBIAN_PACKAGES, *NPM_PACKAGES])}
    versions = {name: path.read_text() if path.exists() else None for name, path in paths.items()}
    output_path.write_text(json.dumps({"version": 1, "packages": versions}, indent=1))


def _run_command(command: list[str], directory: str) -> str:
    try:
        return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
    except FileNotFoundError as error:
        raise SetupError(f"fetching the training material requires the program `{command[0]}`") from error
    except subprocess.CalledProcessError as error:
        raise SetupError(f"`{' '.join(command)}` failed: {error.stderr}") from error


def find_files(package_directory: Path, names: Iterable[str], *suffixes: str) -> list[Path]:
    """List the files of the packages in `names` that have one of `suffixes`, sorted and without symlinks."""
    paths = (
        path for name in names for path in (package_directory / name).rglob("*") if path.suffix.lower() in suffixes
    )
    return sorted(path for path in paths if not path.is_symlink())


def get_split(source: str) -> str:
    """Assign `source` to a split by a hash of its name. One source in ten is held out for validation."""
    return "validation" if zlib.crc32(source.encode()) % 10 == 0 else "training"
