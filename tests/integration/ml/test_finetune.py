import numpy as np
import pages
import pytest
import torch
from PIL import Image

import fewrnet
from fewrnet.ml.datasets.samples import BatchShape
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.export.export import read_network
from fewrnet.ml.finetune import FinetuneTrainer, transfer_fourier_style
from fewrnet.ml.training.loop import create_fixed_batches
from fewrnet.removal.model import DEFAULT_CALIBRATION, Calibration, OnnxModel

BATCH_SHAPE = BatchShape(1, 1, 1, 64, 96)


def test_adapt_command_improves_removal_of_given_mark(run_cli, tmp_path, sample, remover):
    for directory_name in ("marked", "clean"):
        (tmp_path / "pairs" / directory_name).mkdir(parents=True)
        getattr(sample, directory_name).save(tmp_path / "pairs" / directory_name / "a.png")
    mark = Image.new("RGBA", sample.clean.size, (110, 110, 110))
    mark.putalpha(pages.create_diagonal_mask(mark.size))
    mark.save(tmp_path / "mark.png")
    run_cli("adapt", "--pairs", "pairs", "--mark", "mark.png", "--steps", 12, "-o", "mine.onnx")
    before, after = (
        pages.compute_fraction_removed(sample.marked, candidate.clean(sample.marked).image, sample.clean)
        for candidate in (remover, fewrnet.Remover(tmp_path / "mine.onnx"))
    )
    assert after > before
    model = OnnxModel(tmp_path / "mine.onnx")
    assert model.calibration == Calibration(**model.metadata["calibration"]) != DEFAULT_CALIBRATION
    assert "exists" in run_cli("adapt", "--pairs", "pairs", "-o", "mine.onnx", code=7).stderr
    run_cli("adapt", "--mark", "mark.png", "-o", "other.onnx", code=2)


@pytest.mark.parametrize(
    ("route", "expected_changes"),
    [("plain", [True, True, False]), ("late-layers", [False, True, False]), ("batchnorm", [True, True, True])],
)
def test_route_updates_only_its_tensors(material, route, expected_changes):
    network, *_ = read_network(None)
    initial_state = {name: value.clone() for name, value in network.state_dict().items()}
    trainer = FinetuneTrainer(network, torch.device("cpu"), frozenset([route]))
    trainer.batch_shape = BATCH_SHAPE
    trainer.train_step(create_fixed_batches(SyntheticSource(material), BATCH_SHAPE, 1)[0], 0, 1)
    names = "detector.conv1.weight", "detector.wavelet.projection.weight", "detector.bn1.running_mean"
    assert [not torch.equal(network.state_dict()[name], initial_state[name]) for name in names] == expected_changes


def test_fourier_transfer_matches_style_color_and_keeps_text():
    page, style = np.asarray(pages.create_page(60).convert("L")), np.full((90, 70, 3), (200, 180, 140), np.uint8)
    styled = transfer_fourier_style(style, page)
    assert np.abs(styled.mean((0, 1)) - style[0, 0]).max() < 6
    assert np.corrcoef(np.diff(styled[..., 0].astype(int)).ravel(), np.diff(page.astype(int)).ravel())[0, 1] > 0.95
