"""The base class of trainers, which take single training steps, and the trainer of the paper's networks."""

import copy
import logging
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import nn

from fewrnet.errors import UsageError
from fewrnet.ml.datasets.samples import ArrayBatch, BatchShape
from fewrnet.ml.devices import select_precision
from fewrnet.ml.models.detector import DetectorPrediction
from fewrnet.ml.models.factory import PAPER_IMAGE_SIZE_PX
from fewrnet.ml.models.loss_networks import Discriminator, VGGFeatures
from fewrnet.ml.models.network import Network, Prediction
from fewrnet.ml.training.losses import Batch, Losses, sum_losses
from fewrnet.ml.training.objectives import DEFAULT_MASK_LOSS, LAMBDA_H, OBJECTIVES, LossNetworks

logger = logging.getLogger(__name__)

type Predictions = dict[str, Prediction]  # By the prefix of each restorer's loss and metric names.

EMA_HORIZON_STEPS = 200
PAPER_BATCH_SIZE = 2
PAPER_LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Hyperparameters:
    """Training settings. None selects the trainer's default."""

    batch_size: int | None = None
    image_size: int | None = None
    learning_rate: float | None = None
    high_frequency_penalty: float = LAMBDA_H
    mask_loss: str = DEFAULT_MASK_LOSS
    part: str | None = None  # To train only the "detector", or only the restorer of "watermarks" or of "stamps".


class Trainer(nn.Module, ABC):
    """A network and the exponential moving average (EMA) of its weights.

    Its state dict and those of its optimizers are sufficient to resume a run.
    """

    batch_shape: BatchShape
    optimizers: list[torch.optim.Optimizer]

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.precision = select_precision(device)
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = copy.deepcopy(self.network).eval().requires_grad_(False)
        logger.info("training the %s preset on %s in %s", network.preset.name, device, self.precision)

    @abstractmethod
    def _compute_gradients(self, batch: Batch) -> Losses:
        """Run the forward and backward passes, and return the loss terms."""

    def train_step(self, batch: ArrayBatch | Batch, step: int, rate_factor: float) -> dict[str, float]:
        """Update the network and the EMA model from one batch.

        Args:
            batch: Arrays or tensors with the sizes in `batch_shape`.
            step: The number of steps already taken.
            rate_factor: The fraction of each optimizer's peak learning rate to use.

        Returns:
            The value of each loss term.

        Raises:
            UsageError: The weights are no longer finite.
        """
        factors = {
            "rate_factor": torch.tensor(float(rate_factor)),
            "ema_weight": torch.tensor(max(1 / EMA_HORIZON_STEPS, 10 / (step + 10))),
        }
        outputs = self._run_update(self.move_to_device(batch) | self.move_to_device(factors))
        losses = dict(zip(outputs, torch.stack(list(outputs.values())).tolist(), strict=True))
        if not math.isfinite(losses.pop("weight_norm")):
            raise UsageError(f"training diverged at step {step}; try a lower --learning-rate")
        return losses

    def _run_update(self, inputs: Batch) -> Losses:
        """Take one step without reading any value from the device, so that a CUDA graph can record it.

        Args:
            inputs: A batch, and the scalars `rate_factor` and `ema_weight`.

        Returns:
            The loss terms, and `weight_norm`.
        """
        self.zero_grad()
        losses = self._compute_gradients(inputs)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = inputs["rate_factor"] * optimizer.defaults["lr"]
            optimizer.step()
        tensor_pairs = zip(self.ema_model.state_dict().values(), self.network.state_dict().values(), strict=True)
        ema_tensors = [ema.lerp_(new, inputs["ema_weight"]) for ema, new in tensor_pairs if ema.is_floating_point()]
        outputs = losses | {"weight_norm": nn.utils.get_total_norm(ema_tensors)}
        return {name: value.detach().float() for name, value in outputs.items()}

    def move_to_device(self, batch: ArrayBatch | Batch) -> Batch:
        """Convert every array of `batch` to a tensor on the trainer's device."""
        return {name: torch.as_tensor(array, device=self.device) for name, array in batch.items()}

    def enable_autocast(self) -> torch.autocast:
        """Return a context that computes in bfloat16 if the device supports it natively."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def predict_batch(self, network: Network, batch: Batch) -> tuple[Predictions, DetectorPrediction | None]:
        """Run `network` on `batch`, and return the output of each restorer and of the page detector, if any."""
        with self.enable_autocast():
            return {"": network(batch["marked"])}, None


class PaperTrainer(Trainer):
    """Trains a network without a detector by Adam on its published loss, with the paper's defaults."""

    def __init__(self, network: Network, device: torch.device, hyperparameters: Hyperparameters) -> None:
        super().__init__(network, device)
        preset = network.preset
        self.batch_shape = BatchShape(
            marked_page_count=hyperparameters.batch_size or PAPER_BATCH_SIZE,
            clean_page_count=0,
            crops_per_page=1,
            crop_size=hyperparameters.image_size or PAPER_IMAGE_SIZE_PX,
            detector_size=None,
        )
        self.discriminator = Discriminator(preset.widths[0], use_wavelet=preset.architecture == "fewrnet").to(device)
        self.vgg = VGGFeatures().to(device)
        self.loss_networks = LossNetworks(
            self.discriminator, self.vgg, hyperparameters.high_frequency_penalty, hyperparameters.mask_loss
        )
        learning_rate = hyperparameters.learning_rate or PAPER_LEARNING_RATE
        self.optimizers = [
            torch.optim.Adam(module.parameters(), learning_rate, fused=True)
            for module in (self.network, self.discriminator)
        ]

    def _compute_gradients(self, batch: Batch) -> Losses:
        prediction = self.predict_batch(self.network, batch)[0][""]
        with self.enable_autocast():
            losses = OBJECTIVES[self.network.preset.architecture](prediction, batch, self.loss_networks)
        sum_losses(losses).backward(inputs=list(self.network.parameters()))  # type: ignore[no-untyped-call]
        if "adversarial" in losses:
            with self.enable_autocast():
                losses["discriminator"] = self.loss_networks.compute_discriminator_loss(prediction.fused, batch)
            losses["discriminator"].backward()  # type: ignore[no-untyped-call]
        return losses
