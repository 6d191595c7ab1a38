import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pages
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rich.console import Console
from skimage import metrics as reference

from fewrnet import FewrnetError
from fewrnet.ml import experiments
from fewrnet.ml.datasets.benchmark import DatasetConfig, write_dataset
from fewrnet.ml.datasets.pairs import CLWD_PARTS, PARTS, Pair
from fewrnet.ml.evaluation import metrics, ocr, reporting
from fewrnet.ml.evaluation.methods import load_method
from fewrnet.ml.models.loss_networks import LPIPS


@given(st.integers(7, 60), st.integers(7, 60), st.integers(2, 90))
def test_psnr_ssim_and_rmse_match_scikit_image(height, width, noise):
    rng = np.random.default_rng(noise)
    clean = rng.integers(0, 256, (height, width, 3), np.uint8)
    cleaned = np.clip(clean + rng.normal(0, noise, clean.shape), 0, 255).astype(np.uint8)
    scores = metrics.compute_pixel_metrics(cleaned, clean[..., 0] > 99, Pair(cleaned, clean, clean[..., 1]))
    assert scores["psnr"] == pytest.approx(reference.peak_signal_noise_ratio(clean, cleaned))
    assert scores["rmse"] ** 2 == pytest.approx(reference.mean_squared_error(clean, cleaned))
    assert scores["ssim"] == pytest.approx(reference.structural_similarity(clean, cleaned, channel_axis=2), abs=1e-6)


def test_mask_metrics_match_known_values():
    clean, target, predicted = np.zeros((10, 10, 3), np.uint8), np.zeros((10, 10), np.uint8), np.zeros((10, 10), bool)
    target[:4], predicted[2:8] = 255, True
    scores = metrics.compute_pixel_metrics(
        clean + 6 * (target[..., None] > 0).view(np.uint8), predicted, Pair(clean, clean, target)
    )
    assert [scores[name] for name in ("rmse_in_mask", "mask_f1", "mask_iou")] == pytest.approx([6, 0.4, 0.25])


def test_lpips_matches_reference_value():
    first, second = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    distances = metrics.compute_lpips(LPIPS(), [first, second], first, torch.device("cpu"))
    assert distances == pytest.approx([0, 0.34906], abs=1e-4)


def test_recognize_text_returns_one_text_per_image():
    blank, page = np.full((80, 80, 3), 255, np.uint8), np.asarray(pages.create_page(120).crop((0, 0, 990, 170)))
    assert ["Harboursurvey" in text for text in ocr.recognize_text([blank, page, blank, page], "eng")] == [
        False,
        True,
    ] * 2
    with pytest.raises(FewrnetError, match="Tesseract failed"):
        ocr.recognize_text([blank], "eng+nothing")


def test_evaluate_command_scores_shipped_model(run_cli, tmp_path):
    clean = pages.create_page(80)
    for directory_name, image in (
        ("clean", clean),
        ("marked", pages.blend_mark(clean, pages.create_tiled_mask(clean.size), opacity=0.6)),
    ):
        (tmp_path / "pairs" / directory_name).mkdir(parents=True)
        image.save(tmp_path / "pairs" / directory_name / "a.png")
    lines = run_cli("evaluate", "pairs", "--json", "--languages", "eng", "--without", "lpips").stdout.splitlines()
    before, after = map(json.loads, lines)
    assert after["psnr"] > before["psnr"] + 5 and after["cer"] < before["cer"] and after["mask_f1"] > 0.5
    assert after["gflops"] == pytest.approx(24.7, abs=0.3)
    assert "LPIPS-VGG" in run_cli("evaluate", "pairs", "--size", 96, "--without", "ocr", "--sheet", "sheet.png").stdout
    assert Image.open(tmp_path / "sheet.png").width == 6 * reporting.CELL_SIZE_PX
    run_cli("evaluate", "pairs", "--sheet", "pairs/clean/a.png", "--overwrite", code=7)


def test_format_table_escapes_model_name():
    assert reporting.format_table([("a|b\n<i>", {"psnr": 30.0})]).splitlines()[2] == "| a\\|b?\\<i> | 30.00  |"


def test_experiments_run_each_row_once(tmp_path, material, monkeypatch):
    monkeypatch.setattr(
        ocr, "recognize_text", lambda images, _, recognize_text=ocr.recognize_text: recognize_text(images, "eng")
    )
    scales = dict.fromkeys(
        ("text", "photos"), replace(experiments.REDUCED_SCALE, train=2, test=1, batch=2, steps=1, width=0.125)
    )
    clwd_directory, console = tmp_path / "CLWD", Console(quiet=True)
    write_dataset(clwd_directory, DatasetConfig(material.root, 2, 2, 80, use_photos=True))
    for split in ("train", "test"):
        for name, clwd_name in zip(PARTS, CLWD_PARTS, strict=True):
            (clwd_directory / split / name).rename(clwd_directory / split / clwd_name)
    config = experiments.ExperimentsConfig(tmp_path, scales, material.root, "cpu", clwd_directory)
    tables = experiments.run_experiments(config, console)
    assert len(list((tmp_path / "runs").iterdir())) == 13
    assert len(list((tmp_path / "runs").glob("clwd-*"))) == 4
    assert all(label in tables for rows in config.tables.values() for label in rows)
    assert "Table 4: CLWD" in tables
    monkeypatch.delattr(experiments, "run_training")
    assert experiments.run_experiments(config, console) == tables
    with pytest.raises(FewrnetError, match="another scale"):
        experiments.run_experiments(replace(config, scales=experiments.SCALES["full"]), console)
    with pytest.raises(FewrnetError, match="other CLWD images"):
        experiments.run_experiments(replace(config, clwd_directory=tmp_path / "text"), console)


def test_load_method_loads_model_once(monkeypatch):
    create_session = Mock(wraps=onnxruntime.InferenceSession)
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session)
    load_method(None, torch.device("cpu")).clean(np.full((64, 64, 3), 255, np.uint8))
    assert create_session.call_count == 1
