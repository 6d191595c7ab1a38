import io
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewrnet.formats.codecs import dct
from fewrnet.formats.codecs.dct_patch import patch_jpeg

ENCODINGS = [
    ("RGB", {"subsampling": "4:2:0"}),
    ("RGB", {"subsampling": "4:2:2", "restart_marker_blocks": 3}),
    ("RGB", {"subsampling": "4:4:4", "progressive": True}),
    ("RGB", {"keep_rgb": True, "optimize": True}),
    ("L", {}),
    ("L", {"subsampling": "4:2:0"}),
    ("CMYK", {}),
]


def encode_noise(mode, size, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], len(mode)), np.uint8)
    Image.frombytes(mode, size, pixels.tobytes()).save(buffer := io.BytesIO(), "JPEG", **{"quality": 90} | options)
    return buffer.getvalue()


def decode_patched(stream, samples, change_mask):
    segments = dct.iterate_segments(stream)[0]
    patched = [dct.SOI_MARKER, *filter(dct.is_metadata, segments), *patch_jpeg(stream, samples, change_mask)]
    return np.atleast_3d(dct.decode_jpeg(b"".join([*patched, dct.EOI_MARKER])))


@pytest.mark.parametrize(("mode", "options"), ENCODINGS)
@given(width=st.integers(70, 130), height=st.integers(70, 130), is_at_end=st.booleans())
def test_patch_changes_only_the_masked_blocks(mode, options, width, height, is_at_end):
    stream = encode_noise(mode, (width, height), **options)
    original = np.atleast_3d(dct.decode_jpeg(stream))
    samples, change_mask = original.copy(), np.zeros((height, width), bool)
    window, interior, surroundings = (np.s_[32:, 32:], np.s_[36:, 36:], np.s_[30:, 30:])
    if not is_at_end:
        window, interior, surroundings = np.s_[:32, :48], np.s_[:28, :44], np.s_[:34, :50]
    color = (200, 60, 110, 30)[: samples.shape[2]]
    samples[window], change_mask[window] = color, True
    patched = decode_patched(stream, samples, change_mask)
    assert np.abs(patched[interior].astype(int) - color).max() <= 3
    patched[surroundings] = original[surroundings]
    assert np.array_equal(patched, original)


def test_patch_spans_several_columns_without_temporary_files(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    stream = encode_noise("L", (800, 800))
    samples = np.repeat(np.linspace(0, 255, 800).astype(np.uint8), 800).reshape(800, 800, 1)
    assert np.abs(decode_patched(stream, samples, np.ones((800, 800), bool)).astype(int) - samples).max() <= 2


def test_patch_keeps_16_bit_quantization_steps():
    stream = encode_noise("L", (64, 64), quality=-1, qtables=[[8] + [300] * 63])
    samples = np.tile(np.repeat(np.uint8([40, 220]), 4), (64, 8))[..., None]
    assert np.abs(decode_patched(stream, samples, np.ones((64, 64), bool)).astype(int) - samples).mean() < 30
