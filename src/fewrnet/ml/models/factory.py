"""Construction of a preset's network, and its cost in floating-point operations."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from fewrnet.ml.models.fewrnet import FEWRNet
from fewrnet.ml.models.network import Network
from fewrnet.ml.models.presets import Preset
from fewrnet.ml.models.splitnet import SplitNet
from fewrnet.ml.models.unet import UNet, WDNet

ARCHITECTURES: dict[str, type[Network]] = {"fewrnet": FEWRNet, "unet": UNet, "wdnet": WDNet, "splitnet": SplitNet}
PAPER_IMAGE_SIZE_PX = 512


def build_network(preset: Preset) -> Network:
    """Build the network that `preset` describes, with random weights."""
    return ARCHITECTURES[preset.architecture](preset)


def compute_gigaflops(preset: Preset, image_size: int = PAPER_IMAGE_SIZE_PX) -> float:
    """Count the GFLOPs of a forward pass on a square image. A multiply-add counts as two operations.

    Of two tile restorers, only the larger one, for stamps, counts, since a pixel passes through one of them.
    """
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network, image = build_network(preset), torch.ones(1, 3, image_size, image_size)
        if network.detector and preset.view:
            context = network.detector(torch.ones(1, 3, preset.view, preset.view)).context
            network(image, context, torch.ones(1, 4), is_stamp=bool(preset.stamp_levels))
        else:
            network(image)
    return float(counter.get_total_flops() / 1e9)
