"""Where to train, and in which number format."""

import warnings
from typing import Any

import torch

PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32, "float64": torch.float64}
_NATIVE_BFLOAT16 = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")  # Two of x86, two of ARM.


def choose_device(device: Any) -> str:
    """Return the device to train on. CUDA without a GPU gives the CPU and a warning."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError, TypeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'. Got {device!r}.")
    if chosen.type == "cuda" and not torch.cuda.is_available():
        warnings.warn(f"device={device!r}, but there is no GPU. Using the CPU.", stacklevel=2)
        return "cpu"
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={device!r}, but the GPUs are numbered 0 to {count - 1}.")
    return str(chosen)


def prediction_device(device: Any, trained_on: str) -> str:
    """Return the device to predict on, given the parameter `device` as it is now.

    "auto" is where the training ran. A GPU that this machine lacks gives way to the CPU.
    """
    name = trained_on if device == "auto" else str(device)
    if not name.startswith("cuda") or not torch.cuda.is_available():
        return "cpu"
    return name if (torch.device(name).index or 0) < torch.cuda.device_count() else "cpu"


def has_native_bfloat16(device: str) -> bool:
    """Return whether bfloat16 is faster than float32 here. Emulated, it is much slower."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Only oneDNN uses the processor's instructions for it, and torch for Macs comes without.
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in _NATIVE_BFLOAT16)
