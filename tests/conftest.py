import os
import subprocess
import sys

import numpy as np
import pages
import pytest
from hypothesis import settings
from PIL import ImageFilter

import fewrnet

if "PYTEST_XDIST_WORKER" in os.environ:  # Avoids oversubscribing the cores with torch threads.
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"  # A very large inherited value makes huggingface_hub raise OverflowError.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


class Sample:
    """A small page with a diagonal mark. Its width and height are odd, to test each format's padding."""

    def __init__(self):
        self.clean = pages.create_page(70).crop((0, 0, 573, 811))
        mark_mask = pages.create_diagonal_mask(self.clean.size)
        self.marked = pages.blend_mark(self.clean, mark_mask)
        self.far_mask = np.asarray(mark_mask.filter(ImageFilter.BoxBlur(40))) == 0

    def assert_removed(self, before, after, target=None, lossless=True, min_removed=0.6):
        """Assert that the mark is removed and, if `lossless`, that pixels far from it are unchanged."""
        before, after = np.asarray(before), np.asarray(after)
        assert (after.shape, after.dtype) == (before.shape, before.dtype)
        assert pages.compute_fraction_removed(before, after, self.clean if target is None else target) > min_removed
        if lossless:
            assert np.array_equal(after[self.far_mask], before[self.far_mask])


@pytest.fixture(scope="session")
def sample():
    return Sample()


@pytest.fixture(scope="session")
def remover():
    return fewrnet.Remover()


@pytest.fixture(scope="session")
def material(tmp_path_factory):
    """Return an asset store of built-in assets, which need no download."""
    from fewrnet.ml.assets import builtin
    from fewrnet.ml.assets.store import AssetStore

    root = tmp_path_factory.mktemp("material")
    for split in ("training", "validation"):
        builtin.add_builtin_assets(AssetStore(root, split), max_count=6)
        for seed in range(3):
            AssetStore(root, split).write_asset("text", str(seed), pages.create_page(150, len(split) + seed))
    return AssetStore(root)


@pytest.fixture
def run_cli(tmp_path):
    def run_command(*arguments, code=0, **options):
        command = [sys.executable, "-m", "fewrnet", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert process.returncode == code, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_command
