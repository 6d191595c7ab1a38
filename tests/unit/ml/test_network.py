import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewrnet.ml.models.blocks import FWCM
from fewrnet.ml.models.detector import resample_context
from fewrnet.ml.models.factory import build_network, compute_gigaflops
from fewrnet.ml.models.fewrnet import FEWRNet
from fewrnet.ml.models.network import Localization
from fewrnet.ml.models.presets import PRESETS, Level, Preset
from fewrnet.ml.models.wavelet import compute_inverse_swt, compute_swt
from fewrnet.ml.training.objectives import compute_wavelet_loss

EVEN_SIZES = st.integers(1, 12).map(lambda half: 2 * half)


@given(EVEN_SIZES, EVEN_SIZES)
def test_swt_and_inverse_match_pywavelets(height, width):
    image, *bands = np.random.default_rng(height * width).random((5, height, width))
    ll, details = compute_swt(torch.from_numpy(image)[None, None])
    ((low, high),) = pywt.swt2(image, "haar", 1, norm=True, trim_approx=False)
    assert np.allclose(ll[0, 0], low) and np.allclose(details[0], high)
    assert np.allclose(compute_inverse_swt(ll, details)[0, 0], image)
    # The FWCM inverts bands that no image has, so the two inverses must agree on those too.
    actual = compute_inverse_swt(torch.from_numpy(bands[0])[None, None], torch.from_numpy(np.stack(bands[1:]))[None])
    assert np.allclose(actual[0, 0], pywt.iswt2([(bands[0], tuple(bands[1:]))], "haar", norm=True))


def test_fwcm_sums_spatial_and_wavelet_branches():
    module, x = FWCM(4), torch.rand(1, 4, 8, 8)
    module.low_frequency_conv = module.high_frequency_conv = torch.nn.Identity()
    assert torch.allclose(
        module(x), 2 * torch.cat([module.conv_3x3(x[:, :2]), module.conv_5x5(x[:, 2:])], 1), atol=1e-6
    )


def test_wavelet_loss_weights_high_frequencies():
    flat, stripes = torch.full((1, 1, 4, 4), 0.1), torch.tensor([0.1, -0.1]).repeat(1, 1, 4, 2)
    assert [compute_wavelet_loss(error, 2).item() for error in (flat, stripes)] == pytest.approx([0.1, 0.2])


def test_target_maps_invert_blend_and_fusion_keeps_unmasked_pixels():
    network = FEWRNet(Preset("small", (Level(8, "w"), Level(16, "a")), "r", 1, None))
    clean, watermark, mask = torch.rand(1, 3, 8, 8), torch.rand(1, 3, 8, 8), torch.rand(1, 1, 8, 8) > 0.5
    marked = torch.where(mask, 0.6 * watermark + 0.4 * clean, clean)
    target = Localization(100 * mask - 50.0, torch.full((1, 1, 8, 8), 0.6), watermark, torch.rand(1, 8, 8, 8))
    network.localizer.forward = lambda *_: target
    prediction = network(marked)
    assert torch.allclose(prediction.unblended, clean, atol=1e-5)
    assert torch.allclose(prediction.fused, torch.where(mask, prediction.restored, marked))


def test_resample_context_selects_box():
    context = torch.arange(64.0).reshape(1, 1, 8, 8)
    assert torch.allclose(
        resample_context(context, torch.tensor([[0.25, 0.5, 0.75, 0.75]]), 2, 4), context[..., 4:6, 2:6]
    )


@given(st.lists(st.floats(-0.2, 1.2), min_size=4, max_size=4), EVEN_SIZES, EVEN_SIZES)
def test_resample_context_matches_grid_sample(box, height, width):
    context, (left, top, right, bottom) = torch.rand(1, 3, 7, 9), box
    affine = torch.tensor([[[right - left, 0, left + right - 1], [0, bottom - top, top + bottom - 1]]])
    grid = torch.nn.functional.affine_grid(affine, (1, 3, height, width), align_corners=False)
    expected = torch.nn.functional.grid_sample(context, grid, padding_mode="border", align_corners=False)
    assert torch.allclose(resample_context(context, torch.tensor([box]), height, width), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "published_gigaflops"), [("paper", 422.98), ("unet", 524.92), ("splitnet", 681.44), ("wdnet", 560.28)]
)
def test_gigaflops_match_table_3(preset, published_gigaflops):
    assert compute_gigaflops(PRESETS[preset]) == pytest.approx(published_gigaflops, rel=0.1)


def test_laptop_preset_needs_under_tenth_of_paper_flops():
    assert compute_gigaflops(PRESETS["laptop"]) <= 423 / 10


def test_spatial_preset_differs_only_in_wavelet():
    paper, spatial = (build_network(PRESETS[name].scale_network(0.125)) for name in ("paper", "spatial"))
    spatial.load_state_dict(paper.state_dict())
    image = torch.rand(1, 3, 32, 32)
    assert not torch.equal(paper(image).fused, spatial(image).fused)


def test_paper_preset_concatenates_skips_within_5_percent_of_table_3_flops():
    assert compute_gigaflops(PRESETS["paper"]) == pytest.approx(422.98, rel=0.05)
    upsampler = build_network(PRESETS["paper"].scale_network(0.125)).localizer.upsamplers[0]
    x, skip = torch.rand(1, 16, 2, 2), torch.rand(1, 8, 4, 4)
    upsampler.fusion = torch.nn.Identity()
    assert torch.equal(upsampler(x, skip)[:, :8], skip)
    assert upsampler(x, skip).shape == (1, 16, 4, 4)
