"""Figures and signatures survive the whole pipeline with the bundled weights."""

import pytest
from content_loss import MIN_SIGNATURE_RETENTION, measure_content_loss
from stamped_pages import create_sample


# These pages have figures or a signature that a network tends to erase with the stamp.
@pytest.mark.parametrize("seed", [0, 27, 50, 78, 121, 321, 1421, 1895, 1930, 2227, 2567])
def test_stamp_removal_keeps_glyphs_and_signature(remover, seed):
    sample = create_sample(seed)
    result = remover.clean(sample.marked)
    lost_count, signature_retention = measure_content_loss(sample, result.image)
    assert result.mask.any() and lost_count == 0 and signature_retention > MIN_SIGNATURE_RETENTION
