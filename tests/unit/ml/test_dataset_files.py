import json
import shutil

import numpy as np
import pages
import pytest
from PIL import Image, ImageOps

from fewrnet import FewrnetError
from fewrnet.ml import image_files
from fewrnet.ml.datasets import pairs
from fewrnet.ml.datasets.benchmark import DatasetConfig, write_dataset
from fewrnet.ml.datasets.samples import BatchShape
from fewrnet.ml.datasets.sources import DatasetSource
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.training.loop import create_fixed_batches


def test_dataset_follows_textlogo_protocol(tmp_path, material):
    config = DatasetConfig(material.root, train_count=30, test_count=15, size=256)
    assert write_dataset(tmp_path / "a", config) == write_dataset(tmp_path / "b", config)
    assert write_dataset(tmp_path / "c", DatasetConfig(material.root, 1, 1, seed=1)) != write_dataset(
        tmp_path / "d", DatasetConfig(material.root, 1, 1)
    )
    manifest = json.loads((tmp_path / "a/dataset.json").read_text())
    assert [len(set(manifest["styles"][split].values())) for split in ("train", "test")] == [15, 15]
    assert "reconstruction" in manifest["notice"]
    for record in pairs.list_records(tmp_path / "a", "train"):
        pair = pairs.load_pair(record)
        alpha = pair.opacity[..., None] / 255
        assert np.abs(alpha * pair.watermark + (1 - alpha) * pair.clean - pair.marked).max() <= 0.501  # (8)
        assert np.array_equal(pair.mask > 0, pair.opacity > 0) and 0.05 < alpha.max() <= 0.8


@pytest.fixture
def pairs_directory(tmp_path, sample):
    for part in ("marked", "clean"):
        (tmp_path / "pairs" / part).mkdir(parents=True)
        (tmp_path / "pairs" / part / ".DS_Store").touch()
    exif = Image.Exif()
    exif[0x0112] = 6
    sample.marked.rotate(90, expand=True).save(tmp_path / "pairs/marked/a.JPG", quality=95, exif=exif)
    sample.clean.save(tmp_path / "pairs/clean/a.png")
    return tmp_path / "pairs"


def test_plain_pairs_get_computed_mask_and_form_batches(pairs_directory, sample):
    (record,) = pairs.list_records(pairs_directory, "train")
    mask, coverage = pairs.load_pair(record).mask > 0, np.asarray(pages.create_diagonal_mask(sample.clean.size))
    assert mask[coverage == 255].mean() > 0.95 and mask[sample.far_mask].mean() < 0.05
    for shape in (BatchShape(2, 1, 2, 64, 192), BatchShape(2, 0, 1, 64, None)):
        (arrays,) = create_fixed_batches(DatasetSource([record]), shape, 1)
        assert arrays["mask"].any() and not arrays["known"].any()
    assert (
        not DatasetSource([record])
        .sample_scene(RandomSource(0), 200**2, 100, is_marked=False)
        ._parts["mask"]
        .pixels.any()
    )


@pytest.mark.parametrize(
    ("corrupt_dataset", "relative_path", "cause"),
    [
        (lambda root: shutil.copy(root / "clean/a.png", root / "marked/b.png"), "marked/b.png", "no matching file"),
        (lambda root: shutil.copy(root / "clean/a.png", root / "clean/b.png"), "clean/b.png", "no matching file"),
        (lambda root: shutil.copy(root / "clean/a.png", root / "marked/a.png"), "marked/a.png", "same name"),
        (lambda root: Image.new("L", (9, 9)).save(root / "clean/a.png"), "clean/a.png", "9 x 9"),
        (lambda root: (root / "clean/a.png").write_text("words"), "clean/a.png", "corrupt"),
        (lambda root: (root / "clean/a.png").unlink(), "clean", "no image files"),
        (lambda root: shutil.rmtree(root / "clean"), "", "no `clean` directory"),
        (lambda root: (root / "dataset.json").write_text('{"fewrnet_dataset": 99}'), "dataset.json", "newer"),
        (shutil.rmtree, "", "No such file"),
    ],
)
def test_invalid_dataset_error_names_path(pairs_directory, corrupt_dataset, relative_path, cause):
    corrupt_dataset(pairs_directory)
    with pytest.raises(FewrnetError, match=cause) as error_info:
        pairs.list_records(pairs_directory, "train")
    assert error_info.value.path == pairs_directory / relative_path


def test_read_mark_makes_background_transparent(tmp_path):
    coverage, background = (
        pages.create_seal_mask((1000, 1000), (0.5, 0.5)),
        Image.new("RGB", (1000, 1000), (245, 240, 225)),
    )
    pages.multiply_mark(background, coverage).save(tmp_path / "seal.png")
    mark = np.asarray(image_files.read_mark(tmp_path / "seal.png"), int)
    expected_alpha = np.asarray(
        ImageOps.contain(coverage.crop(coverage.getbbox()), mark.shape[1::-1]).resize(mark.shape[1::-1])
    )
    assert np.abs(mark[..., 3] - expected_alpha).mean() < 12
    assert np.abs(np.median(mark[expected_alpha == 255], 0) - (229, 77, 81, 255)).max() < 8
    background.save(tmp_path / "blank.png")
    with pytest.raises(FewrnetError, match="no mark"):
        image_files.read_mark(tmp_path / "blank.png")
