import torch

from fewrnet.ml.export.export import ExportWrapper
from fewrnet.ml.export.rewriting import rewrite_network
from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.presets import PRESETS


@torch.no_grad()
def test_rewritten_network_has_outputs_of_original_which_is_not_modified():
    torch.manual_seed(0)
    network = build_network(PRESETS["laptop"])
    network.detector(torch.rand(2, 3, 64, 64))  # Gives the batch normalizations other statistics than the identity's.
    view, image, stamp_image = torch.rand(1, 3, 64, 96), torch.rand(1, 3, 24, 40), torch.rand(1, 3, 48, 32)
    inputs = view, image, torch.rand(1, 24, 16, 24), torch.tensor([[0.1, 0.2, 0.9, 0.5]]), stamp_image
    expected = ExportWrapper(network).eval()(*inputs)
    torch.testing.assert_close(ExportWrapper(rewrite_network(network))(*inputs), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ExportWrapper(network)(*inputs), expected, rtol=0, atol=0)
