import json

import numpy as np
import pages
import pdfs
import pytest
from PIL import Image

from fewrnet.ml.datasets import pairs
from fewrnet.ml.datasets.benchmark import DatasetConfig, write_dataset


def test_user_pages_and_marks_need_no_material(run_cli, tmp_path):
    pdfs.write_pdf(tmp_path / "pages.pdf", pdfs.create_body(), pdfs.create_body(1))
    (tmp_path / "marks").mkdir()
    for name, color in (("a.png", (200, 0, 0)), ("b.jpg", (0, 0, 200))):
        pages.blend_mark(Image.new("RGB", (300, 300), "white"), pages.create_diagonal_mask((300, 300)), color, 1).save(
            tmp_path / "marks" / name
        )
    arguments = "--pages", "pages.pdf", "--mark", "marks", "--material", "absent", "--train", 3, "--test", 2
    run_cli("dataset", "own", *arguments)
    for split, channel in (("train", 0), ("test", 2)):
        for pair in map(pairs.load_pair, pairs.list_records(tmp_path / "own", split)):
            assert pair.watermark[pair.mask > 0].mean(0).argmax() == channel
    assert "not an empty directory" in run_cli("dataset", "own", *arguments, code=7).stderr
    run_cli("dataset", "other", "--material", "absent", code=8)
    assert {path.name for path in tmp_path.iterdir()} == {"pages.pdf", "marks", "own"}


@pytest.fixture
def clwd_directory(tmp_path, material):
    """Create a dataset in the CLWD layout: JPEG images numbered from 1, with three-channel maps."""
    write_dataset(
        tmp_path / "photos", DatasetConfig(material.root, train_count=3, test_count=2, size=256, use_photos=True)
    )
    for split in ("train", "test"):
        for part, name in (*zip(pairs.PARTS, pairs.CLWD_PARTS, strict=True), ("mask", "Loss_balance")):
            (directory := tmp_path / "CLWD" / split / name).mkdir(parents=True)
            for number, path in enumerate(sorted((tmp_path / "photos" / split / part).iterdir()), 1):
                Image.open(path).convert("RGB").save(directory / f"{number}.{'jpg' if 'image' in name else 'png'}")
    return tmp_path / "CLWD"


def test_clwd_layout_loads_same_pairs_as_native_layout(clwd_directory, tmp_path):
    for clwd_pair, native_pair in zip(
        *(pairs.list_records(root, "test") for root in (clwd_directory, tmp_path / "photos")), strict=True
    ):
        clwd_pair, native_pair = pairs.load_pair(clwd_pair), pairs.load_pair(native_pair)
        assert all(np.array_equal(getattr(clwd_pair, name), getattr(native_pair, name)) for name in pairs.PARTS[2:])
        assert np.abs(clwd_pair.marked - native_pair.marked.astype(int)).mean() < 8


def test_baseline_trains_and_evaluates_on_clwd_layout(run_cli, clwd_directory):
    size_options = "--width", 0.125, "--size", 64, "--steps", 2, "--validation-batches", 1
    run_cli("train", "run", "--preset", "wdnet", "--data", clwd_directory, *size_options)
    lines = run_cli(
        "evaluate", clwd_directory, "run/weights.safetensors", "--json", "--without", "ocr", "--without", "lpips"
    ).stdout
    assert [json.loads(line)["pictures"] for line in lines.splitlines()] == [2, 2]
    assert "--width" in run_cli("train", "run", "--preset", "wdnet", "--data", clwd_directory, code=2).stderr


def test_invalid_dataset_stops_training_before_any_output(run_cli, tmp_path):
    pairs_directory = tmp_path / "pairs"
    for name in ("marked/a.png", "marked/b.png", "clean/a.png"):
        (pairs_directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 9)).save(pairs_directory / name)
    assert "b.png" in run_cli("train", "run", "--data", pairs_directory, code=3).stderr
    assert not (tmp_path / "run").exists()
