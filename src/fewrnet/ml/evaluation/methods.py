"""The methods to evaluate: an exported model in the full pipeline, or a checkpoint's network alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from fewrnet.api import Remover
from fewrnet.errors import LimitError
from fewrnet.imageops import ImageArray, Mask, to_planar
from fewrnet.ml.models.factory import compute_gigaflops
from fewrnet.ml.models.network import Network
from fewrnet.ml.training.checkpoint import Checkpoint
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground
from fewrnet.removal.detection import create_detector_input

MAX_CHECKPOINT_IMAGE_PIXELS = 1024 * 1024  # A checkpoint's network runs without tiling.


@dataclass(frozen=True)
class Method:
    """A named function that removes marks, and its cost."""

    name: str
    clean: Callable[[ImageArray], tuple[ImageArray, Mask]]
    gigaflops: float | None


NO_REMOVAL = Method("no removal", lambda marked: (marked, np.zeros(marked.shape[:2], bool)), None)


def load_method(path: Path | None, device: torch.device, name: str | None = None) -> Method:
    """Load a `.safetensors` checkpoint onto `device`, or an ONNX model. If `path` is None, load the shipped model."""
    name = name or str(path or "shipped model")
    if path and path.suffix == ".safetensors":
        network = Checkpoint.read(path).load_network().to(device).eval()
        return Method(name, partial(_run_network, network, device), compute_gigaflops(network.preset))
    remover = Remover(path)

    def run_remover(marked: ImageArray) -> tuple[ImageArray, Mask]:
        result = remover.clean(marked)
        return result.image, result.mask

    return Method(name, run_remover, remover.model.load().metadata.get("gigaflops"))


@torch.inference_mode()
def _run_network(network: Network, device: torch.device, marked: ImageArray) -> tuple[ImageArray, Mask]:
    (height, width), preset, planar_image = marked.shape[:2], network.preset, to_planar(marked)
    if height * width > MAX_CHECKPOINT_IMAGE_PIXELS:
        raise LimitError(
            f"a {width} x {height} image exceeds the limit of {MAX_CHECKPOINT_IMAGE_PIXELS} pixels for a checkpoint; "
            "give --size, or export the checkpoint and evaluate the model"
        )
    background = WHITE_BACKGROUND
    conditioning: tuple[torch.Tensor, ...] = ()
    right_padding, bottom_padding = (
        max(-size % preset.size_multiple, 2 * preset.size_multiple - size) for size in (width, height)
    )
    if network.detector and preset.view:
        detector_input = create_detector_input(marked, preset.view)
        background = PageBackground.from_image(detector_input)
        detection = network.detector(torch.from_numpy(background.normalize(detector_input))[None].to(device))
        background = background.exclude_marks(detector_input, detection.mask_logit[0, 0].cpu().numpy() > 0)
        conditioning = (
            detection.context,
            detection.context.new_tensor([[0, 0, 1 + right_padding / width, 1 + bottom_padding / height]]),
        )
    image = F.pad(
        torch.from_numpy(background.normalize(planar_image))[None].to(device),
        (0, right_padding, 0, bottom_padding),
        "replicate",
    )
    prediction = network(image, *conditioning)
    change, mask_logit = (
        tensor[0, :, :height, :width].cpu().numpy()
        for tensor in (prediction.fused - image, prediction.localization.mask_logit)
    )
    cleaned = np.rint(255 * np.clip(planar_image + background.denormalize_change(change), 0, 1)).astype(np.uint8)
    return np.ascontiguousarray(cleaned.transpose(1, 2, 0)), mask_logit[0] > 0
