import numpy as np
import pdfs
import pikepdf
import pytest
from PIL import Image

from fewrnet.pdf.image_codec import DecodedImage


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_flate_image_keeps_every_level_even_if_it_grows(pdf, mode):
    image = DecodedImage.from_xobject(pdf, pdfs.create_image(pdf, Image.new(mode, (64, 48), "white")))
    expected = np.random.default_rng(0).integers(0, 256, image.raster.pixels.shape, np.uint8)
    image.raster.write_pixels(image.raster.pixels.copy(), expected)
    encoded = image.encode()
    output = pdf.make_stream(encoded.data, encoded.create_entries(image.xobject))
    assert np.array_equal(pikepdf.PdfImage(output).as_pil_image(), expected)
