"""Checkpoints: versioned safetensors files with the EMA weights and, optionally, all state needed to resume."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewrnet.atomic_write import write_atomically
from fewrnet.errors import SetupError
from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.network import Network
from fewrnet.ml.models.presets import Preset
from fewrnet.ml.models.tensor_names import upgrade_tensor_name
from fewrnet.ml.training.trainers import Trainer

logger = logging.getLogger(__name__)

CHECKPOINT_VERSION = 5
EMA_PREFIX = "ema_model."


@dataclass
class TrainingState:
    """A run's position in its schedule. Field names are stored in checkpoints."""

    seed: int
    step: int = 0
    minutes: float = 0
    earlier_minutes: float = 0  # The training time of the weights that this run started from.
    generation: int = 0  # The number of `--start-from` links between this run and its first ancestor.
    settings: dict[str, Any] = field(default_factory=dict)  # What must not change on resume. Empty before version 3.

    @property
    def batch_seed(self) -> str:
        """The seed of the next batch. It differs from every batch seed of the runs that this one descends from."""
        return f"{self.seed}/{self.generation} {self.step}" if self.generation else f"{self.seed} {self.step}"

    @property
    def total_minutes(self) -> float:
        """The training time of the weights, including earlier runs."""
        return self.earlier_minutes + self.minutes


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory. `tensors` has the current names, whichever version was read."""

    preset: Preset
    state: TrainingState
    tensors: dict[str, Tensor]

    @classmethod
    def from_trainer(cls, trainer: Trainer, state: TrainingState) -> Checkpoint:
        """Collect the weights and optimizer state of `trainer`, without copying them."""
        tensors = dict(trainer.state_dict())
        for optimizer_index, optimizer in enumerate(trainer.optimizers):
            for parameter_index, buffers in optimizer.state_dict()["state"].items():
                prefix = f"optimizer{optimizer_index}.{parameter_index}."
                tensors |= {prefix + name: tensor for name, tensor in buffers.items()}
        return cls(trainer.network.preset, state, tensors)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read a checkpoint of any version up to `CHECKPOINT_VERSION`.

        Raises:
            SetupError: The file is unreadable, is not a checkpoint, or has a newer version.
        """
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})["fewrnet"])
                version = header["version"]
                tensors = {upgrade_tensor_name(name, version): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise SetupError(f"not a readable fewrnet checkpoint ({error})", path) from error
        if version > CHECKPOINT_VERSION:
            raise SetupError(
                f"checkpoint version {version} needs a newer fewrnet; expected at most {CHECKPOINT_VERSION}", path
            )
        logger.info("%s: checkpoint version %d, %d tensors", path, version, len(tensors))
        state = TrainingState(**header["progress"])
        if "stamps_only" in state.settings:  # Version 4.
            state.settings["part"] = "stamps" if state.settings.pop("stamps_only") else None
        return cls(Preset.from_json(header["preset"]), state, tensors)

    def write(self, path: Path) -> None:
        """Write the checkpoint atomically, in the current version."""
        header = {"version": CHECKPOINT_VERSION, "preset": asdict(self.preset), "progress": asdict(self.state)}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.tensors.items()}
        write_atomically(path, save(tensors, {"fewrnet": json.dumps(header)}))

    def to_weights_only(self) -> Checkpoint:
        """Return a copy that has only the EMA weights."""
        return replace(
            self, tensors={name: value for name, value in self.tensors.items() if name.startswith(EMA_PREFIX)}
        )

    def load_network(self) -> Network:
        """Build the preset's network with the EMA weights."""
        network = build_network(self.preset)
        network.load_state_dict(self._select_tensors(EMA_PREFIX))
        return network

    def restore_trainer(self, trainer: Trainer) -> None:
        """Load all weights and the optimizer state into `trainer`."""
        trainer.load_state_dict({name: self.tensors[name] for name in trainer.state_dict()})
        for optimizer_index, optimizer in enumerate(trainer.optimizers):
            optimizer_state: dict[int, dict[str, Tensor]] = {}
            parameters = optimizer.param_groups[0]["params"]
            for key, tensor in self._select_tensors(f"optimizer{optimizer_index}.").items():
                index, name = key.split(".")
                # Fused optimizers require each buffer to have the memory layout of its parameter.
                buffer = parameters[int(index)].detach().clone().copy_(tensor) if tensor.ndim else tensor
                optimizer_state.setdefault(int(index), {})[name] = buffer
            optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})

    def _select_tensors(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}
