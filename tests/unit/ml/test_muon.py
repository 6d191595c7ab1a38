import pytest
import torch

from fewrnet.ml.training.muon import Muon


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(8, 12, 3, 3), (40, 12, 1, 1), (16, 24)])
def test_step_and_state_match_torch_muon(shape, precision):
    torch.manual_seed(0)
    kernel = torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    initial_matrix = kernel.detach().movedim(1, -1).flatten(1).clone()
    matrix = initial_matrix.clone()
    optimizer = Muon([kernel], 0.01, 0.03, precision)
    reference_optimizer = torch.optim.Muon([matrix], 0.01, 0.03, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        kernel.grad = torch.randn(shape)
        matrix.grad = kernel.grad.movedim(1, -1).flatten(1)
        optimizer.step()
        reference_optimizer.step()
    assert (kernel.movedim(1, -1).flatten(1) - matrix).norm() < 0.05 * (matrix - initial_matrix).norm()
    torch.testing.assert_close(optimizer.state_dict()["state"], reference_optimizer.state_dict()["state"])
