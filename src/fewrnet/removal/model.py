"""Load and run an exported ONNX model."""

import hashlib
import json
import logging
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewrnet.errors import SetupError
from fewrnet.imageops import PlanarImage

logger = logging.getLogger(__name__)

MODEL_FORMAT_VERSION = 3  # Version 2 added the calibration and renamed the weights. Version 3 added the stamp restorer.
DEFAULT_MODEL_PATH = Path(__file__).parents[1] / "weights" / "fewrnet.onnx"
DETECTOR_SIZE_MULTIPLE = 32
# Tensor names are part of the stored model format.
INPUT_NAMES = ["view", "image", "context", "box"]
DETECTOR_OUTPUT_NAMES = ["view_mask", "view_traits", "view_shade", "view_context"]
RESTORER_OUTPUT_NAMES = ["restored", "mask"]
STAMP_INPUT_NAME = "stamp_image"  # The stamp restorer is optional, and shares `context` and `box`.
STAMP_OUTPUT_NAMES = ["stamp_restored", "stamp_mask"]
EXECUTION_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Calibration(NamedTuple):
    """Platt scaling of a detection's raw score, and the removal threshold. Field names are stored in model files."""

    slope: float  # Of the log-odds.
    offset: float
    threshold: float  # A mark with less confidence is doubtful, and is kept unless the user selects it.

    def compute_confidence(self, score: float) -> float:
        """Return the fraction of detections with this raw `score` that are true marks."""
        return 1 / (1 + math.exp(-self.slope * _compute_log_odds(score) - self.offset))

    def compute_score(self, confidence: float) -> float:
        """Return the raw score that has this `confidence`."""
        return 1 / (1 + math.exp((self.offset - _compute_log_odds(confidence)) / self.slope))


def _compute_log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-6) / max(1 - probability, 1e-6))


DEFAULT_CALIBRATION = Calibration(slope=0.82, offset=-0.18, threshold=0.8)  # For a model file that stores none.


class DetectorOutput(NamedTuple):
    """Planar maps of a whole page: `mask` at half the detector input's size, and the others at a quarter."""

    mask: np.ndarray  # The probability that a pixel belongs to a mark.
    class_probabilities: np.ndarray  # That the mark is a stamp (channel 0), and that it is opaque (channel 1).
    color_delta: np.ndarray  # How much the mark darkens the background, in RGB.
    context: np.ndarray  # Features that condition the tile restorer.

    @property
    def opacity(self) -> np.ndarray:
        """The estimated opacity of the marks, which training ties to one channel of `context`."""
        return np.asarray(self.context[4] / 4)


def read_model(path: Path | None) -> bytes:
    """Return the bytes of the model file at `path`, or of the bundled model if `path` is None.

    Raises:
        SetupError: The file cannot be read.
    """
    try:
        return (path or DEFAULT_MODEL_PATH).read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read the model: {error.strerror}", path or DEFAULT_MODEL_PATH) from error


def compute_model_id(content: bytes) -> str:
    """Return the ID that reports give to a model: a prefix of its file's SHA-256 digest."""
    return hashlib.sha256(content).hexdigest()[:12]


class OnnxModel:
    """A thread-safe inference session for the page detector and the tile restorers.

    Args:
        path: The exported model, or None for the bundled one.
        device: A key of `EXECUTION_PROVIDERS`.
        threads: The number of intra-op threads; 0 lets ONNX Runtime choose.

    Raises:
        SetupError: The device is unavailable, or the file is not a supported model.
    """

    def __init__(self, path: Path | None = None, device: str = "cpu", threads: int = 0) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this at import.
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        if (provider := EXECUTION_PROVIDERS.get(device)) not in onnxruntime.get_available_providers():
            raise SetupError(f"ONNX Runtime has no `{device}` device here; `cuda` needs the onnxruntime-gpu package")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_mem_pattern = False  # Tiles differ in shape, and each shape would cache a memory plan.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        content = read_model(path)
        try:
            self._session = onnxruntime.InferenceSession(content, options, [provider], enable_fallback=False)
            metadata = json.loads(self._session.get_modelmeta().custom_metadata_map["fewrnet"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise SetupError(f"not a model that `fewrnet export` wrote ({error})", path) from error
        if provider not in self._session.get_providers():
            raise SetupError("ONNX Runtime could not start CUDA; check the driver and cuDNN")
        if metadata["version"] > MODEL_FORMAT_VERSION:
            raise SetupError(
                f"model version {metadata['version']} needs a newer fewrnet; expected at most {MODEL_FORMAT_VERSION}",
                path,
            )
        self.metadata: dict[str, Any] = metadata
        self.calibration = DEFAULT_CALIBRATION._replace(**metadata.get("calibration", {}))
        self.detector_input_size: int = metadata["view"]
        self.tile_size_multiple: int = metadata["multiple"]
        self.stamp_tile_size_multiple: int = metadata.get("stamp_multiple", 0)  # 0 without a stamp restorer.
        # One graph holds all stages. A stage that a call does not use runs on the smallest valid input.
        self._placeholder_inputs = {
            node.name: np.ones(
                [size if isinstance(size, int) else DETECTOR_SIZE_MULTIPLE for size in node.shape], np.float32
            )
            for node in self._session.get_inputs()
        }
        logger.info("Loaded model %s on device %s", path or DEFAULT_MODEL_PATH, device)

    def run_detector(self, detector_input: PlanarImage) -> DetectorOutput:
        """Run the detector on a normalized page whose sides are multiples of `DETECTOR_SIZE_MULTIPLE`."""
        return DetectorOutput(*self._run_session(DETECTOR_OUTPUT_NAMES, view=detector_input))

    def restore_tile(
        self, image: PlanarImage, context: np.ndarray, box: np.ndarray, is_stamp: bool = False
    ) -> list[np.ndarray]:
        """Run a restorer on one tile.

        Args:
            image: The normalized tile. Its sides are multiples of `tile_size_multiple`.
            context: `DetectorOutput.context` of the whole page.
            box: The tile's left, top, right and bottom, in fractions of the page.
            is_stamp: Whether to run the stamp restorer, whose size multiple is `stamp_tile_size_multiple`.

        Returns:
            The restored tile (3, height, width) and the mark's mask (1, height, width), as float32.
        """
        if is_stamp:
            return self._run_session(STAMP_OUTPUT_NAMES, stamp_image=image, context=context, box=box)
        return self._run_session(RESTORER_OUTPUT_NAMES, image=image, context=context, box=box)

    def _run_session(self, output_names: list[str], **inputs: np.ndarray) -> list[np.ndarray]:
        feeds = {
            name: np.ascontiguousarray(inputs[name][None], np.float32) if name in inputs else placeholder
            for name, placeholder in self._placeholder_inputs.items()
        }
        return [output[0] for output in self._session.run(output_names, feeds)]
