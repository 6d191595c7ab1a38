"""Selection of the torch device and of the precision to train in."""

import logging

import torch

from fewrnet.errors import SetupError, UsageError

logger = logging.getLogger(__name__)


def select_device(name: str | None) -> torch.device:
    """Return the device called `name`, or by default CUDA if it is available and otherwise the CPU.

    Raises:
        UsageError: `name` is not a torch device.
        SetupError: `name` is a CUDA device and CUDA is unavailable.
    """
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UsageError(f"--device must be a torch device such as cpu or cuda, got '{name}'") from error
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SetupError(f"--device is {name}, but torch finds no CUDA device")
    logger.info("torch device: %s", device)
    return device


def select_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32, which is much faster than emulation."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return torch.bfloat16 if has_bfloat16 else torch.float32
