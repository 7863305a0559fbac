"""Fake CUDA tensors that hold real numbers, so that whole fits can run on them.

torch's own fake tensors have no values to branch on, and cannot be indexed in a build
without CUDA. Here a CPU tensor carries a label, and torch's rules are enforced on labels:
no operation mixes devices, and NumPy sees only the host. Waits and memory are counted.
"""

import weakref
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from skfalkon._runtime import devices

CPU = torch.device("cpu")
WAITS = {"item", "tolist", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}
# On CUDA, torch compiles these at their first use, which not every install can.
NEED_NVRTC = {"exp2", "erfc", "erfinv", "sinc", "lgamma", "digamma"}
# What the driver knows a stream by. It is an address, so it may need more than 32 bits.
STREAM_HANDLE = 2**40 + 8


def tensors_in(thing):
    if isinstance(thing, tuple | list):
        return [tensor for part in thing for tensor in tensors_in(part)]
    return [thing] if isinstance(thing, Tensor) else []


def label(tensor):
    return getattr(tensor, "_pretends", CPU)


class PretendCuda(TorchFunctionMode):
    """Two GPUs of `capacity` bytes, which claim to have `advertised` free."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.capacity = self.advertised = 2**30
        self.capability = (7, 5)
        self.used, self.peak, self.uploaded, self.downloaded = (Counter() for _ in range(4))
        self.n_waits = self.n_refusals = 0
        self.log, self._counted = [], set()
        # The GPUs on which a context was opened by selecting one of their streams.
        self.current, self.selected = indexed("cuda"), set()
        stubs = {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: 0,
            "get_device_capability": lambda device: self.capability,
            "mem_get_info": lambda device: (self.advertised - self.used[device], self.advertised),
            "memory_reserved": self.used.__getitem__,
            "memory_allocated": self.used.__getitem__,
            "current_stream": lambda device: self._stream("compute", device),
            "Stream": lambda device: self._stream("copy", device),
            "Event": self._event,
            "stream": self._on_stream,
            "device": self._on_device,
        }
        for name, stub in stubs.items():
            monkeypatch.setattr(torch.cuda, name, stub)
        # A mode belongs to one thread.
        monkeypatch.setattr(devices, "thread_map", lambda run, tasks, _: list(map(run, tasks)))

    def _stream(self, name, device):
        return SimpleNamespace(
            name=name,
            device=device,
            cuda_stream=STREAM_HANDLE,
            synchronize=lambda: None,
            wait_event=lambda e: self.log.append((name, "waits", e)),
        )

    @contextmanager
    def _on_device(self, device):
        earlier, self.current = self.current, device
        try:
            yield
        finally:
            self.current = earlier

    def _on_stream(self, stream):
        # On leaving, torch selects the stream of the device that was current before.
        self.selected |= {stream.device, self.current}
        return self._on_device(stream.device)

    def _event(self):
        class Event:
            record = lambda event, stream: self.log.append((stream.name, "records", event))  # noqa: E731
            synchronize = lambda event: self.log.append(("host", "waits", event))  # noqa: E731

        return Event()

    def _place(self, result, device):
        for tensor in tensors_in(result) if device != CPU else ():
            tensor._pretends, storage = device, tensor.untyped_storage()
            if id(storage) not in self._counted:
                if self.used[device] + storage.nbytes() > self.capacity:
                    self.n_refusals += 1
                    raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
                self._counted.add(id(storage))
                self.used[device] += storage.nbytes()
                self.peak[device] = max(self.peak[device], self.used[device])
                weakref.finalize(storage, self._free, id(storage), device, storage.nbytes())
        return result

    def _free(self, key, device, n_bytes):
        self._counted.discard(key)
        self.used[device] -= n_bytes

    def _count_copy(self, tensor, target, non_blocking=False):
        if label(tensor) != target:
            traffic = self.downloaded if target == CPU else self.uploaded
            traffic[label(tensor) if target == CPU else target] += tensor.nbytes
            self.n_waits += not non_blocking

    def _to(self, tensor, *args, copy=False, non_blocking=False, **kwargs):
        target, dtype = label(tensor), tensor.dtype
        for wish in (*args, *kwargs.values()):
            if isinstance(wish, Tensor):
                target, dtype = label(wish), wish.dtype
            elif isinstance(wish, str | torch.device):
                target = indexed(wish)
            elif isinstance(wish, torch.dtype):
                dtype = wish
        self._count_copy(tensor, target, non_blocking)
        return self._place(tensor.to(dtype, copy=copy or target != label(tensor)), target)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
            if name == "device":
                return label(args[0])
            if name in ("dtype", "shape", "ndim", "requires_grad"):
                return function(*args)
        if name in ("__len__", "dim"):
            return function(*args)
        if name in ("to", "cpu"):
            return self._to(*args, *[CPU] * (name == "cpu"), **kwargs)
        if name == "copy_":
            self._count_copy(args[1], label(args[0]), **kwargs)
            return function(*args, **kwargs)
        if function is torch.autograd.grad:
            inputs, gradients = tensors_in(args[1]), function(*args, **kwargs)
            pairs = zip(gradients, inputs, strict=True)
            return tuple(g if g is None else self._place(g.clone(), label(x)) for g, x in pairs)

        tensors = tensors_in([*args, *kwargs.values()])
        if name in ("__getitem__", "__setitem__"):  # An index may come from the host.
            indices = tensors_in(args[1])
            self.n_waits += any(x.dtype == torch.bool and label(x) != CPU for x in indices)
            tensors = [args[0], *(x for x in indices if label(x) != CPU)]
            # Assignment to a slice copies across devices.
            tensors += [x for x in args[2:] if isinstance(x, Tensor) and indices]
        # A scalar on the host may join an operation, but not be changed by it.
        changed = tensors[:1] if name.endswith("_") and _in_place(name) else []
        places = {label(x) for x in tensors if x.ndim or label(x) != CPU} | set(map(label, changed))
        if len(places) > 1 and name != "_has_compatible_shallow_copy_type":
            raise RuntimeError(f"{name} mixes the devices {sorted(map(str, places))}")
        device = places.pop() if places else CPU
        if device != CPU:
            if name in ("numpy", "__array__"):
                raise TypeError(f"can't convert a tensor on {device} to NumPy")
            if name.rstrip("_") in NEED_NVRTC:
                raise RuntimeError(f"{name} needs NVRTC")
            self.n_waits += name in WAITS
            # A new tensor's values come from pageable memory, which waits for the stream.
            self.n_waits += name == "new_tensor"
        if kwargs.get("device") is not None:
            self.n_waits += name in ("tensor", "as_tensor") and indexed(kwargs["device"]) != CPU
            device, kwargs["device"] = indexed(kwargs["device"]), CPU
        kwargs.pop("pin_memory", None)
        return self._place(function(*args, **kwargs), device)


def _in_place(name):
    return not name.endswith("__") or name in ("__iadd__", "__isub__", "__imul__", "__itruediv__")


def indexed(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device
