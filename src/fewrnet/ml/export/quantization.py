"""8-bit quantization of the hidden layers of the detector and the restorers, which take most of a page's time.

These layers only compute the features that opacity and watermark are predicted from. The image stays in float32.
"""

import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from fewrnet.ml.assets.builtin import add_builtin_assets
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.samples import BatchShape
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.models.detector import PageDetector
from fewrnet.ml.training.loop import create_fixed_batches
from fewrnet.removal.model import STAMP_INPUT_NAME

type Feeds = dict[str, np.ndarray]
CALIBRATION_SHAPE = BatchShape(
    marked_page_count=1, clean_page_count=0, crops_per_page=1, crop_size=128, detector_size=288
)
CALIBRATION_PAGE_COUNT = 60
# In 8 bits, the detector's stem doubles the error of its mask, and an FWCM's layers would each need a conversion.
FLOAT_KERNEL_PATTERN = re.compile(r"detector\.(conv1|head)|unshuffle|fwcm|position_encoding")
PASS_THROUGH_OPERATORS = "Relu", "Resize", "Transpose", "Reshape"


class _CalibrationReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: list[Feeds]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self._samples, None)


@torch.no_grad()
def generate_calibration_samples(detector: PageDetector) -> Iterator[Feeds]:
    """Generate model inputs from synthetic pages with constant seeds, so that an export is reproducible."""
    with tempfile.TemporaryDirectory() as directory:
        add_builtin_assets(AssetStore(Path(directory)), max_count=6)
        pages = create_fixed_batches(
            SyntheticSource(AssetStore(Path(directory))), CALIBRATION_SHAPE, CALIBRATION_PAGE_COUNT
        )
    for page in pages:
        context = detector(torch.from_numpy(page["view"])).context.numpy()
        yield {"view": page["view"], "image": page["marked"], "context": context, "box": page["box"]}


def _select_nodes(graph: onnx.GraphProto) -> Iterator[str]:
    """Yield the names of the hidden convolutions, and of the nodes that connect them."""
    quantized_tensors: set[str] = set()
    for node in graph.node:
        if node.op_type == "Conv":
            is_selected = not FLOAT_KERNEL_PATTERN.search(node.input[1])
        elif node.op_type == "Add":
            is_selected = quantized_tensors.issuperset(node.input)
        else:
            is_selected = node.op_type in PASS_THROUGH_OPERATORS and node.input[0] in quantized_tensors
        if is_selected:
            quantized_tensors.update(node.output)
            yield node.name


def quantize_model(model: onnx.ModelProto, samples: list[Feeds]) -> onnx.ModelProto:
    """Return a quantized copy of `model`, with activation ranges calibrated on `samples`."""
    if any(graph_input.name == STAMP_INPUT_NAME for graph_input in model.graph.input):
        samples = [sample | {STAMP_INPUT_NAME: sample["image"]} for sample in samples]
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "before.onnx"), Path(directory, "after.onnx")
        input_path.write_bytes(model.SerializeToString())
        logging.disable(logging.WARNING)  # `quantize_static` logs advice to the root logger.
        try:
            quantize_static(
                input_path,
                output_path,
                _CalibrationReader(samples),
                nodes_to_quantize=list(_select_nodes(model.graph)),
                per_channel=True,
                activation_type=QuantType.QUInt8,
                reduce_range=True,  # Without VNNI, the sums of full 8-bit weights saturate.
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(output_path)
