"""Translation of the tensor names in released checkpoints and exported models to the current names."""

# Version 3 renamed these components of the dotted tensor names. The order of the parameters is unchanged.
VERSION_3_RENAMES = {
    # The trainer.
    "average": "ema_model",
    "optimiser0": "optimizer0",
    "optimiser1": "optimizer1",
    # FE-WRNet.
    "scout": "detector",
    "localiser": "localizer",
    "lift": "stem",
    "take_context": "context_projection",
    "take_images": "image_projection",
    "downs": "downsamplers",
    "ups": "upsamplers",
    # The page detector.
    "bottom": "bottleneck",
    "deep": "input_projection",
    "skip": "skip_projection",
    "blend": "fusion",
    # Shared blocks.
    "first": "conv1",
    "second": "conv2",
    "near": "conv_3x3",
    "far": "conv_5x5",
    "low": "low_frequency_conv",
    "high": "high_frequency_conv",
    "mix": "fwcm",
    "project": "projection",
    "position": "position_encoding",
    "feed": "feed_forward",
    "spread": "upsample",
    # WDNet.
    "log": "feature_projection",
    "finish": "output_activation",
    "picture": "image_head",
    # SplitNet.
    "weigh": "excitation",
    "enter": "input_block",
    "outside": "background_gate",
    "kept": "identity_gate",
    "changed": "transform_gate",
    "change": "transform",
    "shared": "shared_decoder",
    "own": "task_decoders",
}


def upgrade_tensor_name(name: str, version: int) -> str:
    """Return the current name of a tensor.

    Args:
        name: The dotted name as stored, such as `average.scout.conv1.weight`.
        version: The checkpoint format version that `name` was written with.
    """
    if version >= 3:
        return name
    return ".".join(VERSION_3_RENAMES.get(component, component) for component in name.split("."))
