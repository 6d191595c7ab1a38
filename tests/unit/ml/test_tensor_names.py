import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.presets import PRESETS
from fewrnet.ml.models.tensor_names import upgrade_tensor_name

RELEASED_NAMES_PATH = Path(__file__).with_name("released_parameter_names.json")


@pytest.mark.parametrize("preset_name", PRESETS)
def test_released_parameter_names_map_to_current_names_in_order(preset_name):
    """The stored lists are `named_parameters()` of release 0.5.0. Optimizer state depends on their order."""
    released_names = json.loads(RELEASED_NAMES_PATH.read_text())[preset_name].split()
    released_preset = replace(PRESETS[preset_name], concatenates_skips=False, stamp_levels=())
    with torch.device("meta"):
        current_names = [name for name, _ in build_network(released_preset).named_parameters()]
    assert [upgrade_tensor_name(name, 2) for name in released_names] == current_names


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("average.scout.bn1.running_mean", 1, "ema_model.detector.bn1.running_mean"),
        ("optimiser1.7.exp_avg", 2, "optimizer1.7.exp_avg"),
        ("discriminator.layers.0.weight", 2, "discriminator.layers.0.weight"),
        ("network.first.weight", 3, "network.first.weight"),
    ],
)
def test_upgrade_tensor_name_depends_on_version(name, version, expected):
    assert upgrade_tensor_name(name, version) == expected
