"""Networks and functions that score an output: a discriminator, VGG-16 features, LPIPS and SSIM."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import create_conv
from fewrnet.ml.models.pretrained import VGG_16_REPOSITORY, load_pretrained_weights
from fewrnet.ml.models.wavelet import compute_swt

VGG_STAGES = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)  # (channels, convolution count)
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225
SSIM_WINDOW_PX = 7
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2


class Discriminator(nn.Module):
    """Outputs, for each patch, the logit that the clean image is real.

    Its input is wavelet bands for FE-WRNet (section 3.3) and pixels for WDNet.
    """

    def __init__(self, channels: int, use_wavelet: bool) -> None:
        super().__init__()
        self.use_wavelet = use_wavelet
        layers: list[nn.Module] = [nn.Conv2d(24 if use_wavelet else 6, channels, 4, 2, 1), nn.LeakyReLU(0.2)]
        for width, stride in ((channels, 2), (2 * channels, 2), (4 * channels, 1)):
            layers += [nn.Conv2d(width, 2 * width, 4, stride, 1), nn.InstanceNorm2d(2 * width), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(8 * channels, 1, 4, 1, 1))

    def forward(self, marked: Tensor, clean: Tensor) -> Tensor:
        pair = torch.cat([marked, clean], 1)
        logits: Tensor = self.layers(torch.cat(compute_swt(pair), 1) if self.use_wavelet else pair)
        return logits.float()


class VGGFeatures(nn.Module):
    """VGG-16's feature maps before each pooling layer. Equation 15 uses the first three."""

    def __init__(self, stage_count: int = 3) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        in_channels = 3
        for out_channels, conv_count in VGG_STAGES[:stage_count]:
            for _ in range(conv_count):
                layers += [create_conv(in_channels, out_channels, 3), nn.ReLU()]
                in_channels = out_channels
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        weights = load_pretrained_weights(VGG_16_REPOSITORY)
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, image: Tensor) -> list[Tensor]:
        mean, std = image.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        x, feature_maps = (image - mean) / std, []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                feature_maps.append(x.float())
            x = layer(x)
        return feature_maps


class LPIPS(nn.Module):
    """LPIPS-VGG, version 0.1 (Zhang et al., 2018). Its values are higher than the AlexNet variant's."""

    def __init__(self) -> None:
        super().__init__()
        self.vgg = VGGFeatures(len(VGG_STAGES))
        weights = load_file(Path(__file__).with_name("lpips") / "vgg.safetensors")
        self.weights = nn.ParameterList(weights[str(stage)] for stage in range(len(VGG_STAGES)))

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        """Return the distance of each of `images` from `target`, a batch of one, whose features are computed once."""
        target_features = [F.normalize(features) for features in self.vgg(target)]
        distances = [
            (weight * (F.normalize(actual) - expected) ** 2).sum(1).mean()
            for image in torch.split(images, 1)
            for weight, actual, expected in zip(self.weights, self.vgg(image), target_features, strict=True)
        ]
        return torch.stack(distances).reshape(len(images), -1).sum(1)


def compute_ssim(image: Tensor, target: Tensor) -> Tensor:
    """Compute a differentiable SSIM with scikit-image's defaults: a uniform window and sample variances.

    Args:
        image: Shape (batch, channels, height, width), in [0, 1].
        target: The same shape and range.

    Returns:
        The scalar mean over all images, channels and windows.
    """
    moments = torch.cat([image, target, image * image + target * target, image * target], 1)
    mean_x, mean_y, mean_squares, mean_product = F.avg_pool2d(moments, SSIM_WINDOW_PX, 1).chunk(4, 1)
    bessel_factor = SSIM_WINDOW_PX**2 / (SSIM_WINDOW_PX**2 - 1)
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (mean_x * mean_x + mean_y * mean_y + SSIM_C1)
    numerator = luminance * (2 * bessel_factor * (mean_product - mean_x * mean_y) + SSIM_C2)
    return (numerator / (bessel_factor * (mean_squares - mean_x * mean_x - mean_y * mean_y) + SSIM_C2)).mean()
