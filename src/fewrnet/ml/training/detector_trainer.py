"""The trainers of a network with a page detector: for all of it, or for one part."""

import copy

import torch
from torch import Tensor, nn

from fewrnet.ml.datasets.samples import BatchShape
from fewrnet.ml.models.detector import DetectorPrediction
from fewrnet.ml.models.network import Network
from fewrnet.ml.training.cuda_graph import GraphedFunction
from fewrnet.ml.training.losses import (
    Batch,
    Losses,
    compute_context_loss,
    compute_crop_losses,
    compute_detector_losses,
    sum_losses,
)
from fewrnet.ml.training.muon import Muon
from fewrnet.ml.training.trainers import Hyperparameters, Predictions, Trainer
from fewrnet.removal.model import DETECTOR_SIZE_MULTIPLE

DEFAULT_BATCH_SIZE = 6
DEFAULT_LEARNING_RATE = 1.2e-3
CROPS_PER_PAGE = 4
MAX_CROP_SIZE_PX = 128
MAX_GRADIENT_NORM = 3
MIN_MUON_INPUT_CHANNELS = 9  # Excludes depthwise kernels and the detector's stem.
REFERENCE_PAGE_COUNT = 2  # Of each batch. More would cost a forward pass each.
STAMP_PREFIX = "stamp "  # Of the names of the stamp restorer's losses and metrics.
PARAMETER_PREFIXES = {"detector": ("detector.",), "watermarks": ("localizer.", "restorer."), "stamps": ("stamp_",)}


class DetectorTrainer(Trainer):
    """Trains the page detector and the restorers, or one of them: Muon for hidden matrices, and AdamW for the rest."""

    def __init__(self, network: Network, device: torch.device, hyperparameters: Hyperparameters) -> None:
        assert network.detector and network.preset.view
        self.part = hyperparameters.part
        if self.part:
            for name, parameter in network.named_parameters():
                parameter.requires_grad_(name.startswith(PARAMETER_PREFIXES[self.part]))
            network.detector.train(self.trains_detector)  # Otherwise its batch normalization statistics would change.
        super().__init__(network, device)
        page_count = hyperparameters.batch_size or DEFAULT_BATCH_SIZE
        detector_size = max(2, network.preset.view * 3 // 4 // DETECTOR_SIZE_MULTIPLE) * DETECTOR_SIZE_MULTIPLE
        self.batch_shape = BatchShape(
            marked_page_count=page_count,
            clean_page_count=(page_count + 1) // 2 if self.trains_detector else 0,
            crops_per_page=0 if self.part == "detector" else CROPS_PER_PAGE,
            crop_size=min(MAX_CROP_SIZE_PX, detector_size),
            detector_size=detector_size,
        )
        hidden_matrices: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                is_hidden = parameter.ndim > 1 and parameter.shape[1] >= MIN_MUON_INPUT_CHANNELS and "head" not in name
                (hidden_matrices if is_hidden else other_parameters).append(parameter)
        learning_rate = hyperparameters.learning_rate or DEFAULT_LEARNING_RATE
        self.optimizers = [
            Muon(hidden_matrices, learning_rate, weight_decay=0.07, precision=self.precision),
            torch.optim.AdamW(
                other_parameters,
                learning_rate / 1.2,
                betas=(0.9, 0.98),
                weight_decay=0,
                fused=True,
                capturable=device.type == "cuda",
            ),
        ]

    @property
    def trains_detector(self) -> bool:
        """Whether the page detector's weights change."""
        return self.part in (None, "detector")

    def compile_step(self) -> None:
        """Compile the forward pass and replay each step as a CUDA graph, so that kernel launches do not dominate."""
        self._run_forward = torch.compile(self._run_forward, dynamic=False)  # type: ignore[method-assign]
        self._run_update = GraphedFunction(self._run_update)  # type: ignore[method-assign]

    def predict_batch(self, network: Network, batch: Batch) -> tuple[Predictions, DetectorPrediction]:
        """Run the detector of `network` on the pages of `batch`, and the restorers under training on its crops."""
        assert network.detector
        predictions: Predictions = {}
        with self.enable_autocast():
            detection: DetectorPrediction = network.detector(batch["view"])
            marked_context = detection.context[: self.batch_shape.marked_page_count]
            context = marked_context.repeat_interleave(self.batch_shape.crops_per_page, 0)
            if self.part in (None, "watermarks"):
                predictions[""] = network(batch["marked"], context, batch["box"])
            if self.part in (None, "stamps") and network.preset.stamp_levels:
                predictions[STAMP_PREFIX] = network(batch["marked"], context, batch["box"], is_stamp=True)
        return predictions, detection

    def compute_losses(self, predictions: Predictions, detection: DetectorPrediction, batch: Batch) -> Losses:
        """Return the weighted loss terms of each part under training."""
        return (compute_detector_losses(detection, batch) if self.trains_detector else {}) | {
            prefix + name: loss
            for prefix, prediction in predictions.items()
            for name, loss in compute_crop_losses(prediction, batch).items()
        }

    def _run_forward(self, batch: Batch) -> Losses:
        return self.compute_losses(*self.predict_batch(self.network, batch), batch)

    def _compute_gradients(self, batch: Batch) -> Losses:
        losses = self._run_forward(batch)
        sum_losses(losses).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        return losses


class DetectorOnlyTrainer(DetectorTrainer):
    """Trains the detector alone. A copy of the initial one supervises the features that the frozen restorers read."""

    def __init__(self, network: Network, device: torch.device, hyperparameters: Hyperparameters) -> None:
        super().__init__(network, device, hyperparameters)
        assert self.ema_model.detector
        self.reference_detector = copy.deepcopy(self.ema_model.detector)

    def compute_losses(self, predictions: Predictions, detection: DetectorPrediction, batch: Batch) -> Losses:
        """Return the detector's loss terms, and the drift of its features."""
        page_count = min(self.batch_shape.marked_page_count, REFERENCE_PAGE_COUNT)
        with torch.no_grad(), self.enable_autocast():
            reference = self.reference_detector(batch["view"][:page_count]).context
        loss = compute_context_loss(detection.context[:page_count], reference, batch["view_coverage"][:page_count])
        return super().compute_losses(predictions, detection, batch) | {"context": loss}
