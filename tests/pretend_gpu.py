"""A stand-in for CUDA. Its tensors live on the CPU, but refuse what tensors on a GPU refuse."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# These take tensors from both sides.
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}
INDEXING = {"__getitem__", "__setitem__"}
TRANSFERRING = {"item", "tolist", "nonzero", "new_tensor", "__bool__", "__float__", "__int__"}
NEEDS_CPU = {"numpy", "__array__", "__reduce_ex__"}


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(result, is_gpu):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            tensor.untyped_storage().on_gpu = is_gpu
    return result


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def names_gpu(device):
    return str(device).startswith("cuda")


class PretendGPU(TorchFunctionMode):
    n_transfers = 0  # Between the host and the GPU, either way.

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and on_gpu(args[0]):
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (field := getattr(func.__self__, "__name__", "")) in answers:
                return answers[field]
        if name in ("to", "cpu"):
            return self.moved(name, *args, **kwargs)
        tensors = tensors_in(args, kwargs)
        is_gpu = any(map(on_gpu, tensors))
        if name in CROSSING:
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            is_gpu = names_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if is_gpu else kwargs["device"]
        elif is_gpu:
            self.check(name, args, kwargs, tensors)
        result = func(*args, **kwargs)
        return placed(result, True) if is_gpu else result

    def check(self, name, args, kwargs, tensors):
        assert name not in NEEDS_CPU, f"{name} of a tensor on the GPU"
        has_list = name in INDEXING and isinstance(args[1], list)
        self.n_transfers += has_list or name in TRANSFERRING
        generators = [v for v in (*args, *kwargs.values()) if isinstance(v, torch.Generator)]
        assert not generators, f"{name} with a generator of the CPU"
        if name in INDEXING:
            tensors = tensors_in(args[0], args[2:])
        # A single value may stay on the CPU, except in the fused optimizers.
        strays = [t for t in tensors if not on_gpu(t) and (t.ndim or name.startswith("_fused"))]
        assert not strays, f"{name} with tensors on two devices"

    def moved(self, name, tensor, *args, **kwargs):
        is_gpu, dtype = on_gpu(tensor) and name != "cpu", tensor.dtype
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor):
                is_gpu, dtype = on_gpu(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                is_gpu = names_gpu(value)
        self.n_transfers += is_gpu != on_gpu(tensor)
        return placed(tensor.to(dtype, copy=is_gpu != on_gpu(tensor)), is_gpu)


@contextmanager
def pretend_gpu(monkeypatch, free_bytes=2**30):
    with monkeypatch.context() as patch:
        for name, value in {
            "is_available": True,
            "device_count": 1,
            "is_bf16_supported": True,
            "get_device_capability": (9, 0),
            "mem_get_info": (free_bytes, 2**30),
            "is_current_stream_capturing": False,
        }.items():
            patch.setattr(torch.cuda, name, lambda *_, value=value: value)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        with PretendGPU() as gpu:
            yield gpu
