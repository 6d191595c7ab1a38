"""HEIC. libheif decodes and encodes the changed images, which then replace their items in the original container."""

import io
import math
from pathlib import Path
from typing import Any, override

import numpy as np
import pillow_heif

from fewrnet.formats.boxes import C2PA_UUID, iterate_boxes
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.image.auxiliary import ImageChange, reduce_image
from fewrnet.formats.image.backend import ImageBackend
from fewrnet.formats.image.heif_items import HeifContainer, HeifItem
from fewrnet.formats.metadata import C2PA_NOTE, sanitize_exif
from fewrnet.formats.raster import Raster
from fewrnet.formats.xmp import add_history_event
from fewrnet.limits import check_image_size

TRIAL_QUALITY = 60
MIN_QUALITY = 45
MAX_QUALITY = 98
LOSSLESS_QUALITY = -1
QUALITY_DOUBLING_STEP = 14  # The increase in quality that doubles the size.
TARGET_SIZE_RATIO = 1.3  # Of the output to the input. A second encoding needs more bits for the same quality.
MAX_QUALITY_ERROR = 4
CODING_PROPERTIES = (b"hvcC", b"ispe", b"pixi", b"clap", b"colr")
ALPHA_TYPES = (b"urn:mpeg:hevc:2015:auxid:1", b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha")
XMP_DESCRIPTION = b"\0application/rdf+xml\0"
COLOR_SETTINGS = ("icc_profile", "icc_profile_type", "nclx_profile", "chroma", "bit_depth", "tiling")


class HeicBackend(ImageBackend):
    """A HEIC file. Each top-level image is a page. Items that do not show the mark keep their coded data."""

    def __init__(self, input_path: Path, temp_directory: Path | None = None) -> None:
        super().__init__(input_path, temp_directory)
        self._content = input_path.read_bytes()
        with translate_codec_errors():
            self._images = list(_open_images(self._content))
            for image in self._images:
                check_image_size(*image.size)
            self._container = HeifContainer.from_bytes(self._content)
        self.page_count = len(self._images)

    @override
    def decode_raster(self, page_number: int) -> Raster:
        return _to_raster(self._images[page_number - 1])

    @override
    def store_page(self, page_number: int, raster: Raster) -> None:
        image, container = self._images[page_number - 1], self._container
        item_id = image._c_image.item_id  # pillow-heif has no public accessor for it.
        if auxiliary_ids := self._find_auxiliary_ids(item_id):
            restored = raster.render()
            change = ImageChange(reduce_image(self.read_page(page_number).pixels), reduce_image(restored))
            for auxiliary_id in auxiliary_ids:
                self._regenerate_auxiliary_image(auxiliary_id, item_id, restored, change)
        thumbnail_ids = container.find_referrers(item_id, b"thmb")
        for stale_id in (item_id, *thumbnail_ids):
            for alpha_id in filter(self._is_alpha, container.find_referrers(stale_id, b"auxl")):
                container.remove_item(alpha_id)
        for thumbnail_id in thumbnail_ids:
            container.remove_item(thumbnail_id)
        self._replace_image(item_id, image, raster.samples)
        self._update_metadata(item_id)

    @override
    def save(self, output_path: Path) -> None:
        if any(box.type == b"uuid" and box.payload.startswith(C2PA_UUID) for box in iterate_boxes(self._content)):
            self.notes.append(C2PA_NOTE)
        output_path.write_bytes(self._container.to_bytes())

    def _is_alpha(self, item_id: int) -> bool:
        return self._container.items[item_id].get_property(b"auxC").startswith(ALPHA_TYPES, 4)

    def _find_auxiliary_ids(self, item_id: int) -> list[int]:
        """Return an image's depth maps, mattes and gain maps. An ISO gain map is the other input of a `tmap` item."""
        container = self._container
        tone_maps = (container.items[derived_id] for derived_id in container.find_referrers(item_id, b"dimg"))
        gain_map_ids = [key for item in tone_maps if item.type == b"tmap" for key in item.references[b"dimg"][1:]]
        item_ids = dict.fromkeys([*container.find_referrers(item_id, b"auxl"), *gain_map_ids])
        return [key for key in item_ids if key != item_id and not self._is_alpha(key)]

    def _regenerate_auxiliary_image(
        self, item_id: int, main_id: int, restored: np.ndarray, change: ImageChange
    ) -> None:
        item = self._container.items[item_id]
        with translate_codec_errors():
            image = next(iter(_open_images(self._container.extract_image(item_id).to_bytes())))
            check_image_size(*image.size)
            samples = np.atleast_3d(np.array(image))
        is_gain_map = b"gainmap" in item.get_property(b"auxC") or main_id not in item.references.get(b"auxl", ())
        if (is_gain_map and change.is_aligned(samples.shape)) or change.is_visible(samples):
            self._replace_image(item_id, image, change.regenerate_image(samples, restored)[0])

    def _replace_image(self, item_id: int, image: Any, samples: np.ndarray) -> None:
        """Encode `samples`, which are in display orientation, and make the result the content of the item."""
        container, item = self._container, self._container.items[item_id]
        old_tile_ids = item.references.pop(b"dimg", [])
        original_size = len(item.data) + sum(len(container.items[tile_id].data) for tile_id in old_tile_ids)
        container.remove_unused_items(old_tile_ids)
        encoded = HeifContainer.from_bytes(_encode_image(image, _undo_transforms(samples, item), original_size))
        new_ids = {
            key: item_id if key == encoded.primary_id else container.add_item(other)
            for key, other in encoded.items.items()
        }
        for other in encoded.items.values():
            other.references = {name: [new_ids[key] for key in keys] for name, keys in other.references.items()}
        new_item = encoded.items[encoded.primary_id]
        item.type, item.data, item.references = new_item.type, new_item.data, item.references | new_item.references
        # Descriptive properties must precede the transforms, and the crop applies before the rotation.
        properties = [pair for pair in new_item.properties if pair[0].type in CODING_PROPERTIES]
        properties += [pair for pair in item.properties if pair[0].type not in CODING_PROPERTIES]
        item.properties = sorted(properties, key=lambda pair: pair[0].type in (b"clap", b"irot", b"imir"))

    def _update_metadata(self, item_id: int) -> None:
        container = self._container
        blocks = [container.items[key] for key in container.find_referrers(item_id, b"cdsc")]
        for block in blocks:
            if block.type == b"Exif":
                header_size = 4 + int.from_bytes(block.data[:4])
                block.data = block.data[:header_size] + sanitize_exif(block.data[header_size:])
        xmp = next((block for block in blocks if block.type == b"mime" and b"rdf+xml" in block.description), None)
        if xmp is None:
            container.add_item(
                xmp := HeifItem(b"mime", XMP_DESCRIPTION, is_hidden=True, references={b"cdsc": [item_id]})
            )
        xmp.data = add_history_event(xmp.data)


def _open_images(content: bytes) -> Any:
    return pillow_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _to_raster(image: Any) -> Raster:
    raster = Raster.from_samples(np.array(image), 2 ** image.info["bit_depth"] - 1)
    if raster.alpha and image.premultiplied_alpha:
        raster.alpha = "premultiplied"
    return raster


def _undo_transforms(samples: np.ndarray, item: HeifItem) -> np.ndarray:
    """Convert samples from display orientation, in which libheif decodes, to the item's stored orientation."""
    for (box_type, payload), _ in reversed(item.properties):
        if box_type == b"irot":
            samples = np.rot90(samples, -(payload[0] & 3))
        elif box_type == b"imir":
            samples = np.flip(samples, payload[0] & 1)
    return samples


def _encode_image(image: Any, samples: np.ndarray, original_size: int) -> bytes:
    """Return a HEIC file of `samples`, with the color settings of `image`, at a quality that matches its size."""
    settings = {key: image.info[key] for key in COLOR_SETTINGS if image.info.get(key)}

    def encode_samples(quality: int) -> bytes:
        buffer, size = io.BytesIO(), (samples.shape[1], samples.shape[0])
        parameters = {"preset": "veryfast"}
        with translate_codec_errors():
            pillow_heif.encode(
                image.mode, size, samples.tobytes(), buffer, quality=quality, enc_params=parameters, **settings
            )
        return buffer.getvalue()

    if settings.get("nclx_profile", {}).get("matrix_coefficients") == 0:  # Only lossless files store RGB directly.
        return encode_samples(LOSSLESS_QUALITY)
    trial = encode_samples(TRIAL_QUALITY)
    quality = TRIAL_QUALITY + QUALITY_DOUBLING_STEP * math.log2(TARGET_SIZE_RATIO * max(original_size, 1) / len(trial))
    quality = min(max(quality, MIN_QUALITY), MAX_QUALITY)
    return trial if abs(quality - TRIAL_QUALITY) <= MAX_QUALITY_ERROR else encode_samples(round(quality))
