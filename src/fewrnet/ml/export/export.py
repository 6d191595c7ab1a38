"""`fewrnet export`: writes a checkpoint's network as one ONNX file, and verifies that file against torch.

The file keeps every weight under its name, so that `fewrnet adapt` needs no checkpoint.
"""

import json
import logging
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.atomic_write import atomic_output
from fewrnet.errors import SetupError
from fewrnet.ml.assets.builtin import add_builtin_assets
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.export.calibration import CalibrationData, fit_calibration, score_pages
from fewrnet.ml.export.quantization import Feeds, generate_calibration_samples, quantize_model
from fewrnet.ml.export.rewriting import rewrite_network
from fewrnet.ml.models.detector import CONTEXT_CHANNELS
from fewrnet.ml.models.factory import PAPER_IMAGE_SIZE_PX, build_network, compute_gigaflops
from fewrnet.ml.models.fewrnet import FEWRNet
from fewrnet.ml.models.network import Network
from fewrnet.ml.models.presets import Preset
from fewrnet.ml.models.tensor_names import upgrade_tensor_name
from fewrnet.ml.training.checkpoint import CHECKPOINT_VERSION, Checkpoint, TrainingState
from fewrnet.paths import check_not_input, get_file_id
from fewrnet.removal import model as runtime

logger = logging.getLogger(__name__)

FLOAT_TOLERANCE = 0.5 / 255  # The maximum mean absolute difference from torch, for any output.
QUANTIZED_TOLERANCE = 6 / 255  # Correct exports differ by up to 3 levels, because the detector has 8-bit layers.
MIN_FLOAT16_ELEMENT_COUNT = 4096
FLOAT16_SUFFIX = ".half"
ORIGINAL_SUFFIX = ".kept"  # Of a weight that the graph has only in a rewritten or quantized form.
WEIGHT_PREFIX = "network."
DEFAULT_TENSOR_NAMES_VERSION = 2  # For models exported before the metadata recorded it.
MATERIAL_CALIBRATION_PAGE_COUNT = 300
BUILTIN_CALIBRATION_PAGE_COUNT = 24
BUILTIN_VALIDATION_ASSET_COUNT = 8  # Per category.


class ExportWrapper(nn.Module):
    """The page detector and the tile restorers in one graph, with the interface of `removal.model`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, view: Tensor, image: Tensor, context: Tensor, box: Tensor, stamp_image: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return the detector's outputs for `view`, then each restored image and its mask."""
        outputs = self.restore_tile(image, context, box)
        if stamp_image is not None:
            outputs += self.restore_tile(stamp_image, context, box, is_stamp=True)
        return self.detect_marks(view) + outputs

    def restore_tile(self, image: Tensor, context: Tensor, box: Tensor, is_stamp: bool = False) -> tuple[Tensor, ...]:
        """Return the outputs of `OnnxModel.restore_tile`."""
        prediction = self.network(image, context, box, is_stamp) if self.network.detector else self.network(image)
        return prediction.restored, prediction.localization.mask_logit.sigmoid()

    def detect_marks(self, view: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of `OnnxModel.run_detector`."""
        if self.network.detector is not None:
            detection = self.network.detector(view)
            return (
                detection.mask_logit.sigmoid(),
                detection.trait_logits.sigmoid(),
                detection.color_delta,
                detection.context,
            )
        prediction = self.network(view)  # Without a detector, derive its outputs from the network's.
        color_delta = F.avg_pool2d(prediction.fused - view, 4)
        zeros = 0 * color_delta[:, :1].repeat(1, CONTEXT_CHANNELS, 1, 1)
        return F.max_pool2d(prediction.localization.mask_logit.sigmoid(), 2), zeros[:, :2], color_delta, zeros


def export_checkpoint(
    checkpoint_path: Path, output_path: Path, overwrite: bool = False, material_directory: Path | None = None
) -> float:
    """Export a checkpoint's EMA weights to `output_path`, atomically.

    The model is calibrated on the validation split of `material_directory`. Without material, a network with a page
    detector is calibrated on built-in assets, and any other network, which takes seconds per page, is not calibrated.

    Returns:
        The largest mean absolute difference between an ONNX output and torch's.

    Raises:
        SetupError: The checkpoint is unreadable, or the difference exceeds the tolerance.
        OutputError: `output_path` is the checkpoint, or exists and `overwrite` is false.
    """
    checkpoint = Checkpoint.read(checkpoint_path)
    check_not_input({get_file_id(checkpoint_path)}, output_path)
    with atomic_output(output_path, overwrite) as temp_path, tempfile.TemporaryDirectory() as asset_directory:
        assets, data = AssetStore(material_directory or Path(asset_directory), "validation"), None
        if material_directory:
            data = CalibrationData.from_material(assets, MATERIAL_CALIBRATION_PAGE_COUNT)
        elif checkpoint.preset.view:
            add_builtin_assets(assets, BUILTIN_VALIDATION_ASSET_COUNT)
            data = CalibrationData(SyntheticSource(assets), BUILTIN_CALIBRATION_PAGE_COUNT)
        return write_model(checkpoint.load_network(), checkpoint.state, temp_path, data)


def write_model(
    network: Network,
    state: TrainingState,
    path: Path,
    calibration_data: CalibrationData | None = None,
    prior: runtime.Calibration = runtime.DEFAULT_CALIBRATION,
) -> float:
    """Write `network` as an ONNX model.

    Args:
        network: The network, which is moved to the CPU.
        state: The state of the run that trained it.
        path: The output file.
        calibration_data: Held-out pages to fit the calibration on. If None, the model stores `prior`.
        prior: The calibration to regularize the fit toward.

    Returns:
        The largest mean absolute difference between an ONNX output and torch's.
    """
    wrapper, preset = ExportWrapper(network.to("cpu", memory_format=torch.contiguous_format)).eval(), network.preset  # type: ignore[call-overload]
    metadata = {
        "version": runtime.MODEL_FORMAT_VERSION,
        "preset": preset.name,
        "network": asdict(preset),
        "gigaflops": compute_gigaflops(preset),
        "view": preset.view or PAPER_IMAGE_SIZE_PX,
        "multiple": preset.size_multiple,
        "stamp_multiple": preset.stamp_preset.size_multiple if preset.stamp_preset else 0,
        "training_minutes": round(state.total_minutes),
        "calibration": prior._asdict(),
        "tensor_names_version": CHECKPOINT_VERSION,
    }
    rewritten = rewrite_network(network) if isinstance(network, FEWRNet) and network.detector else network
    graph, difference = _trace_graph(ExportWrapper(rewritten).eval()), 0.0
    variants = [(graph, _create_random_samples(), FLOAT_TOLERANCE)]
    if network.detector:
        samples = list(generate_calibration_samples(network.detector))
        quantized_graph = quantize_model(graph, samples)
        _append_original_weights(quantized_graph, network)
        variants.append((quantized_graph, samples, QUANTIZED_TOLERANCE))
    for variant, samples, tolerance in variants:
        _convert_weights_to_float16(variant)
        _save_model(variant, metadata, path)
        if not (difference := _measure_difference(wrapper, runtime.OnnxModel(path), samples)) <= tolerance:
            raise SetupError(
                f"the exported model differs from torch's by {difference:.4f}; expected at most {tolerance:.4f}"
            )
        logger.info("difference from torch: %.2g, tolerance %.2g", difference, tolerance)
    if calibration_data:  # On the final variant, because that is the model that users run.
        calibration = fit_calibration(score_pages(runtime.OnnxModel(path), calibration_data), prior)
        _save_model(variants[-1][0], metadata | {"calibration": calibration._asdict()}, path)
    return difference


def _append_original_weights(model: onnx.ModelProto, network: Network) -> None:
    """Store each weight of `network` that `model` lacks or has changed. Inference does not use these."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for name, weight in network.state_dict(prefix=WEIGHT_PREFIX).items():
        if weight.is_floating_point() and not (name in stored and np.array_equal(stored[name], weight.numpy())):
            model.graph.initializer.append(numpy_helper.from_array(weight.numpy(), name + ORIGINAL_SUFFIX))


def _save_model(model: onnx.ModelProto, metadata: dict[str, Any], path: Path) -> None:
    onnx.helper.set_model_props(model, {"fewrnet": json.dumps(metadata)})
    path.write_bytes(model.SerializeToString())


def read_network(path: Path | None) -> tuple[Network, float, runtime.Calibration]:
    """Rebuild the network in an exported model, by default the shipped one.

    Returns:
        The network, its training time in minutes, and the model's calibration.

    Raises:
        SetupError: The file is not a fewrnet model, or does not store its weights by name.
    """
    model = runtime.OnnxModel(path)
    metadata = model.metadata
    if "network" not in metadata:
        raise SetupError("does not store its weights by name; export its checkpoint again", path)
    network = build_network(Preset.from_json(metadata["network"]))
    names_version = metadata.get("tensor_names_version", DEFAULT_TENSOR_NAMES_VERSION)
    initializers = {}  # An original weight is stored after its rewritten form, and so replaces it here.
    for tensor in onnx.load_from_string(runtime.read_model(path)).graph.initializer:
        name = tensor.name.removeprefix(WEIGHT_PREFIX).removesuffix(FLOAT16_SUFFIX).removesuffix(ORIGINAL_SUFFIX)
        initializers[upgrade_tensor_name(name, names_version)] = tensor
    state_dict = network.state_dict()
    weight_names = [name for name in state_dict if state_dict[name].is_floating_point()]
    network.load_state_dict(
        state_dict | {name: torch.tensor(numpy_helper.to_array(initializers[name])) for name in weight_names}
    )
    return network, metadata["training_minutes"], model.calibration


def _trace_graph(wrapper: ExportWrapper) -> onnx.ModelProto:
    example = [
        torch.ones(1, 3, 96, 128),
        torch.ones(1, 3, 160, 192),
        torch.ones(1, CONTEXT_CHANNELS, 20, 28),
        torch.ones(1, 4),
    ]
    preset = wrapper.network.preset
    multiples = {"view": runtime.DETECTOR_SIZE_MULTIPLE, "image": preset.size_multiple, "context": 1, "box": None}
    output_names = runtime.DETECTOR_OUTPUT_NAMES + runtime.RESTORER_OUTPUT_NAMES
    if preset.stamp_preset:
        example.append(torch.ones(1, 3, 176, 208))
        multiples[runtime.STAMP_INPUT_NAME] = preset.stamp_preset.size_multiple
        output_names += runtime.STAMP_OUTPUT_NAMES
    shapes = [
        multiple and {axis: multiple * torch.export.Dim(f"{name}{axis}", min=2, max=4096) for axis in (2, 3)}
        for name, multiple in multiples.items()
    ]
    for library in ("torch.onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            wrapper,
            tuple(example),
            input_names=list(multiples),
            output_names=output_names,
            dynamic_shapes=shapes,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Listing the weights as inputs prevents constant folding, which would lose their names.
    inputs, weights = program.model.graph.inputs, program.model.graph.initializers
    inputs.extend(value for name, value in weights.items() if name.startswith(WEIGHT_PREFIX))
    onnxscript.optimizer.optimize(program.model)
    while len(inputs) > len(example):
        inputs.pop()
    graph: onnx.ModelProto = program.model_proto
    parts = graph.graph
    for part in (parts, *parts.node, *parts.input, *parts.output, *parts.value_info, *parts.initializer):
        del part.metadata_props[:]  # These contain stack traces with local paths.
    return graph


def _convert_weights_to_float16(graph: onnx.ModelProto) -> None:
    """Store the large tensors in float16. ONNX Runtime folds the casts when it loads the model."""
    for tensor in graph.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size >= MIN_FLOAT16_ELEMENT_COUNT:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), name + FLOAT16_SUFFIX))
            graph.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def _create_random_samples() -> list[Feeds]:
    """Create inputs whose sizes differ from the traced ones, to verify the dynamic axes."""
    generator = torch.Generator().manual_seed(0)
    view, image = (
        1 - F.interpolate(torch.rand(1, 3, height // 4, width // 4, generator=generator) ** 8, (height, width))
        for height, width in ((160, 128), (96, 208))
    )
    context, box = torch.rand(1, CONTEXT_CHANNELS, 40, 32, generator=generator), torch.tensor([[0.1, 0.2, 0.9, 0.5]])
    return [{name: value.numpy() for name, value in zip(runtime.INPUT_NAMES, (view, image, context, box), strict=True)}]


@torch.no_grad()
def _measure_difference(wrapper: ExportWrapper, model: runtime.OnnxModel, samples: list[Feeds]) -> float:
    """Return the largest mean difference of any output. The context is compared through its effect on the restorers."""
    differences = []
    for sample in samples:
        view, image, box = (torch.from_numpy(sample[name]) for name in ("view", "image", "box"))
        *actual, context = model.run_detector(sample["view"][0])
        *expected, expected_context = wrapper.detect_marks(view)
        for is_stamp in (False, True) if model.stamp_tile_size_multiple else (False,):
            actual += model.restore_tile(sample["image"][0], context, sample["box"][0], is_stamp)
            expected += wrapper.restore_tile(image, expected_context, box, is_stamp)
        pairs = zip(expected, actual, strict=True)
        differences.append(
            [
                np.abs(torch_output[0].numpy() - onnx_output).mean() / max(1, np.abs(onnx_output).mean())
                for torch_output, onnx_output in pairs
            ]
        )
    return float(np.mean(differences, 0).max())
