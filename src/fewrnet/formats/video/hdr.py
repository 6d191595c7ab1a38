"""HDR metadata inside a video's bitstream, as options for the encoder that writes it again."""

import struct

from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from fewrnet.errors import UnsupportedError
from fewrnet.formats.video.frame_metadata import FrameMetadataCopier

# The encoder's option, and its parameter names for the mastering display and the light level.
PARAMETER_NAMES = {
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
    "libsvtav1": ("svtav1-params", "mastering-display", "content-light"),
}
CHROMATICITY_UNITS = 50_000
LUMINANCE_UNITS = 10_000
DOLBY_RECORD = struct.Struct("2xB2x?x??")  # Four fields of FFmpeg's `AVDOVIDecoderConfigurationRecord`.


def add_hdr_options(encoder_name: str, options: dict[str, str], first_frame: VideoFrame) -> dict[str, str]:
    """Return `options` with the frame's mastering display and light level. Other codecs keep them in the container."""
    if encoder_name not in PARAMETER_NAMES:
        return options
    option_name, display_name, light_name = PARAMETER_NAMES[encoder_name]
    parameters = []
    if display := first_frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        parameters.append(f"{display_name}={_format_display(bytes(display), is_integer=encoder_name != 'libsvtav1')}")
    if light_level := first_frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        parameters.append("{}={},{}".format(light_name, *struct.unpack_from("=2I", bytes(light_level))))
    if not parameters:
        return options
    return options | {option_name: ":".join(filter(None, [options.get(option_name), *parameters]))}


def check_dynamic_metadata(stream: VideoStream, first_frame: VideoFrame) -> None:
    """Raise `UnsupportedError` if the stream has per-frame HDR metadata that the output cannot keep."""
    codec_name = stream.codec_context.codec.canonical_name
    if first_frame.side_data.get("DYNAMIC_HDR_PLUS") and codec_name not in FrameMetadataCopier.CODEC_NAMES:
        raise UnsupportedError(f"cannot write HDR10+ metadata in the video codec {codec_name}")
    if not (configuration := stream.codec_context.coded_side_data.get("dovi_conf")):
        return
    profile, has_enhancement_layer, has_compatible_base_layer, is_compressed = DOLBY_RECORD.unpack_from(configuration)
    for is_unsupported, reason in (
        (codec_name not in FrameMetadataCopier.CODEC_NAMES, f"its video codec is {codec_name}"),
        (has_enhancement_layer, "its enhancement layer cannot be encoded"),
        (not has_compatible_base_layer, "its base layer has no standard color space"),
        (is_compressed, "its metadata depends on the order in which the frames are coded"),
    ):
        if is_unsupported:
            raise UnsupportedError(f"cannot write Dolby Vision profile {profile}, because {reason}")


def _format_display(side_data: bytes, is_integer: bool) -> str:
    """Format FFmpeg's record: ten fractions for the red, green, blue and white points, and the luminance range."""
    values = [numerator / (denominator or 1) for numerator, denominator in struct.iter_unpack("=2i", side_data[:80])]
    if is_integer:
        units = [CHROMATICITY_UNITS] * 8 + [LUMINANCE_UNITS] * 2
        values = [round(value * unit) for value, unit in zip(values, units, strict=True)]
    return "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
