"""ImageNet weights, downloaded from Hugging Face on first use and then cached."""

import os

from safetensors.torch import load_file
from torch import Tensor

from fewrnet.errors import SetupError

RESNET_18_REPOSITORY = "timm/resnet18.a1_in1k"
VGG_16_REPOSITORY = "timm/vgg16.tv_in1k"
REVISIONS = {
    RESNET_18_REPOSITORY: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    VGG_16_REPOSITORY: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def load_pretrained_weights(repository: str) -> dict[str, Tensor]:
    """Return the state dict of a Hugging Face repository, at its pinned revision.

    Raises:
        SetupError: The weights are not cached and cannot be downloaded.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # huggingface_hub reads this on import.
    from huggingface_hub import hf_hub_download

    try:
        return load_file(hf_hub_download(repository, "model.safetensors", revision=REVISIONS[repository]))
    except OSError as error:
        raise SetupError(f"cannot download the pretrained weights {repository}: {error}") from error
