import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from rich.console import Console
from safetensors.torch import load_file, save_file

import fewrnet
from fewrnet.errors import SetupError, UsageError
from fewrnet.ml.datasets.samples import create_batch
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.export.export import export_checkpoint, read_network
from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.presets import PRESETS, Level
from fewrnet.ml.training import loop
from fewrnet.ml.training.checkpoint import Checkpoint
from fewrnet.ml.training.cuda_graph import WARMUP_CALL_COUNT
from fewrnet.ml.training.loop import create_trainer
from fewrnet.ml.training.objectives import LAMBDA_I, MASK_LOSSES
from fewrnet.ml.training.trainers import Hyperparameters
from fewrnet.removal.model import DEFAULT_MODEL_PATH

SHIPPED_CHECKPOINT = Path(__file__).parents[3] / "checkpoints/laptop.safetensors"
# An exported model runs on 512 x 512 pixels, so with fewer levels its attention needs gigabytes.
SMALL_PAPER = replace(PRESETS["paper"], levels=(Level(8, "w", "w"), Level(8), Level(8), Level(16), Level(32, "wa")))
SMALL_LAPTOP = PRESETS["laptop"].scale_network(detector_size=96)
SMALL_BASELINES = [PRESETS[name].scale_network(0.125) for name in ("unet", "wdnet", "splitnet")]


def create_config(run_directory, material, preset, steps):
    schedule, hyperparameters = loop.Schedule(10, steps), Hyperparameters(batch_size=2, image_size=48)
    return loop.TrainingConfig(
        run_directory,
        material.root,
        preset,
        schedule,
        hyperparameters=hyperparameters,
        device="cpu",
        validation_batch_count=1,
    )


@pytest.mark.parametrize("preset", [SMALL_LAPTOP, SMALL_PAPER], ids=lambda preset: preset.name)
def test_interrupted_run_resumes_exactly(tmp_path, material, preset):
    config = create_config(tmp_path / "continuous", material, preset, steps=3)
    loop.run_training(config, Console(quiet=True))
    for minutes in (1e-9, 10):
        loop.run_training(
            replace(config, run_directory=tmp_path / "resumed", schedule=loop.Schedule(minutes, 3)), Console(quiet=True)
        )
    continuous, resumed = (
        Checkpoint.read(tmp_path / name / "state.safetensors").tensors for name in ("continuous", "resumed")
    )
    assert continuous.keys() == resumed.keys() and all(
        torch.equal(continuous[name], resumed[name]) for name in continuous
    )
    lines = [json.loads(line) for line in (tmp_path / "resumed/log.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == [1, 3] and lines[1]["validation"]["psnr"] > 0
    assert Image.open(tmp_path / "resumed/step-0000003.png").mode == "RGB"


@pytest.mark.parametrize("preset", [SMALL_LAPTOP, SMALL_PAPER, *SMALL_BASELINES], ids=lambda preset: preset.name)
def test_training_updates_every_weight_and_lowers_loss(tmp_path, material, preset):
    trainer, _ = loop.initialize_trainer(create_config(tmp_path, material, preset, steps=8))
    initial_weights = {name: value.clone() for name, value in trainer.network.named_parameters()}
    with ThreadPoolExecutor(1) as executor:
        arrays = create_batch(SyntheticSource(material), "0", trainer.batch_shape, executor)
    step_losses = [trainer.train_step(arrays, step, 0.3) for step in range(8)]
    losses = [
        sum(terms.values()) - terms.get("adversarial", 0) - terms.get("discriminator", 0) for terms in step_losses
    ]
    assert losses[-1] < losses[0]
    assert [
        name for name, value in trainer.network.named_parameters() if torch.equal(value, initial_weights[name])
    ] == []


def test_export_of_shipped_checkpoint_matches_shipped_model(run_cli, tmp_path, sample, remover):
    run_cli("export", SHIPPED_CHECKPOINT, "-o", "again.onnx")
    repeated = fewrnet.Remover(tmp_path / "again.onnx").clean(sample.marked).image
    assert np.abs(np.asarray(repeated, int) - np.asarray(remover.clean(sample.marked).image)).mean() < 0.05
    expected, actual = (read_network(path)[0].state_dict() for path in (None, tmp_path / "again.onnx"))
    torch.testing.assert_close(actual, expected)
    assert read_network(tmp_path / "again.onnx")[2] != read_network(None)[2]
    assert DEFAULT_MODEL_PATH.stat().st_size <= 20_000_000
    assert b".py" not in DEFAULT_MODEL_PATH.read_bytes()[:200_000]


def test_shipped_model_stores_checkpoint_weights():
    expected, actual = (
        Checkpoint.read(SHIPPED_CHECKPOINT).load_network().state_dict(),
        read_network(None)[0].state_dict(),
    )
    weight_names = [name for name, value in expected.items() if value.is_floating_point()]
    assert all(torch.allclose(actual[name], expected[name], rtol=1e-3, atol=1e-6) for name in weight_names)


def test_version_1_checkpoint_without_architecture_loads(tmp_path):
    levels = [[32, "r", "r"], [64, "r", ""], [64, "wr", ""]]
    preset = {"name": "laptop", "restoration": "", "patch": 2, "view": 384}
    preset["levels"] = [dict(zip(("width", "encoder", "decoder"), level, strict=True)) for level in levels]
    header = {"version": 1, "preset": preset, "progress": {"seed": 0, "step": 9, "minutes": 1, "earlier_minutes": 0}}
    tensors = {name: tensor for name, tensor in load_file(SHIPPED_CHECKPOINT).items() if ".stamp_" not in name}
    save_file(tensors, tmp_path / "old", {"fewrnet": json.dumps(header)})
    assert Checkpoint.read(tmp_path / "old").load_network().preset == replace(PRESETS["laptop"], stamp_levels=())


@pytest.mark.parametrize(
    ("part", "prefixes"),
    [("detector", "detector."), ("watermarks", ("localizer.", "restorer.")), ("stamps", "stamp_")],
)
def test_training_of_one_part_changes_all_its_parameters_and_nothing_else(tmp_path, material, part, prefixes):
    config = create_config(tmp_path, material, SMALL_LAPTOP, steps=2)
    config = replace(config, hyperparameters=replace(config.hyperparameters, part=part))
    network = loop.initialize_trainer(config)[0].network
    loop.run_training(config, Console(quiet=True))
    before, after = network.state_dict(), Checkpoint.read(tmp_path / "weights.safetensors").load_network().state_dict()
    changed_names = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed_names >= {name for name, _ in network.named_parameters() if name.startswith(prefixes)} != set()
    assert all(name.startswith(prefixes) for name in changed_names)
    metrics = json.loads((tmp_path / "log.jsonl").read_text())["validation"]
    assert np.isfinite(list(metrics.values())).all() and (tmp_path / "step-0000002.png").exists()


@pytest.mark.parametrize(("part", "message"), [("stamps", "with a stamp restorer"), ("detector", "laptop preset")])
def test_part_that_network_lacks_is_rejected(part, message):
    with pytest.raises(UsageError, match=message):
        create_trainer(build_network(SMALL_PAPER), torch.device("cpu"), Hyperparameters(part=part))


@pytest.mark.parametrize(("stamps_only", "part"), [(True, "stamps"), (False, None)])
def test_version_4_checkpoint_keeps_its_part(tmp_path, stamps_only, part):
    progress = {"seed": 0, "settings": {"stamps_only": stamps_only}}
    header = {"version": 4, "preset": asdict(SMALL_LAPTOP), "progress": progress}
    save_file({}, tmp_path / "old", {"fewrnet": json.dumps(header)})
    assert Checkpoint.read(tmp_path / "old").state.settings == {"part": part}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_compiled_cuda_step_has_gradients_of_eager_step(material):
    gradients = []
    for is_compiled in (False, True):
        network = Checkpoint.read(SHIPPED_CHECKPOINT).load_network()
        trainer = create_trainer(network, torch.device("cuda"), Hyperparameters(batch_size=4), is_compiled)
        (batch,) = loop.create_fixed_batches(SyntheticSource(material), trainer.batch_shape, 1)
        for step in range(WARMUP_CALL_COUNT + 2):
            trainer.train_step(batch, step, rate_factor=0)
        gradients.append([parameter.grad.flatten() for parameter in network.parameters() if parameter.ndim > 1])
    assert min(torch.cosine_similarity(*pair, dim=0) for pair in zip(*gradients, strict=True)) > 0.7


def test_paper_model_trains_exports_and_runs(tmp_path, material, sample):
    loop.run_training(create_config(tmp_path, material, SMALL_PAPER, steps=1), Console(quiet=True))
    export_checkpoint(tmp_path / "weights.safetensors", tmp_path / "paper.onnx")
    page = sample.marked.resize((100, 140))
    assert (
        fewrnet.Remover(tmp_path / "paper.onnx").clean(page, fewrnet.Options(region=(0, 0, 1, 1))).image.size
        == page.size
    )


def test_train_command_starts_from_shipped_checkpoint(run_cli, tmp_path, material):
    run_cli(
        "train",
        "run",
        "--steps",
        1,
        "--start-from",
        SHIPPED_CHECKPOINT,
        "--material",
        material.root,
        "--batch",
        1,
        "--validation-batches",
        1,
    )
    assert Checkpoint.read(tmp_path / "run/weights.safetensors").state.earlier_minutes >= 90
    assert "fewrnet material" in run_cli("train", "run", "--material", tmp_path, code=8).stderr


def test_foreign_or_newer_checkpoint_is_rejected(tmp_path):
    for metadata, cause in (({}, "not a readable"), ({"fewrnet": '{"version": 99}'}, "newer fewrnet")):
        save_file({"a": torch.ones(1)}, tmp_path / "file", metadata)
        with pytest.raises(SetupError, match=cause):
            Checkpoint.read(tmp_path / "file")


def test_resume_rejects_changed_settings_and_start_from_uses_new_samples(tmp_path, material):
    config = create_config(tmp_path / "first", material, SMALL_PAPER, steps=1)
    loop.run_training(config, Console(quiet=True))
    other_material = shutil.copytree(material.root, tmp_path / "material")
    next(other_material.glob("*/training/logo/*.tif")).unlink()
    for changes, cause in (
        ({"seed": 5}, "--seed was 0 and is now 5"),
        ({"hyperparameters": replace(config.hyperparameters, mask_loss="l1")}, "--mask-loss was cross-entropy"),
        ({"material_directory": other_material}, "fingerprint"),
    ):
        with pytest.raises(UsageError, match=cause):
            loop.run_training(replace(config, **changes), Console(quiet=True))
    checkpoint_path = tmp_path / "first/weights.safetensors"
    _, state = loop.initialize_trainer(replace(config, run_directory=tmp_path, initial_checkpoint_path=checkpoint_path))
    assert state.step == 0
    assert state.batch_seed != replace(Checkpoint.read(checkpoint_path).state, step=0).batch_seed


def test_mask_loss_option_selects_equation_12(material):
    logits, mask = torch.zeros(1, 1, 2, 2), torch.ones(1, 1, 2, 2)
    assert MASK_LOSSES["l1"](logits, mask) == 0.5
    losses = {}
    for mask_loss in MASK_LOSSES:
        torch.manual_seed(0)
        hyperparameters = Hyperparameters(batch_size=1, image_size=48, mask_loss=mask_loss)
        trainer = create_trainer(build_network(SMALL_PAPER), torch.device("cpu"), hyperparameters)
        (batch,) = loop.create_fixed_batches(SyntheticSource(material), trainer.batch_shape, 1)
        losses[mask_loss] = trainer.train_step(batch, 0, 1)
    # The initial logits are near 0, where cross-entropy is log(2) and L1 is 0.5.
    assert losses["cross-entropy"]["maps"] - losses["l1"]["maps"] == pytest.approx(LAMBDA_I * 0.193, abs=0.3)
    assert losses["cross-entropy"]["fused"] == losses["l1"]["fused"]
