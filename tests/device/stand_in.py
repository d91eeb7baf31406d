"""An accelerator for machines that have none. Its tensors wrap the CPU's, and it keeps CUDA's rules.

It refuses to mix its tensors with the host's, and its `meter` notes what would cost time on a GPU. It knows nothing of
CUDA's kernels, rounding or memory. Importing it registers a backend for the whole process, and needs torch 2.9.
"""

from functools import cache
from types import SimpleNamespace

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.device.meter import meter

_setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin:0")

_COPIES = {"copy_", "_to_copy", "_copy_from"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "baddbmm_"}
# The host needs their answer, or the size of it, before it can go on.
_ANSWERS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim"}
_ANSWERS |= {"_linalg_check_errors"}

rules = []  # functions that see each operation first, and raise as some real device would; see `rules.py`


class Event:
    def __init__(self, enable_timing):
        self.time = None

    def record(self, stream):
        self.time = meter.clock

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)

    def synchronize(self):
        meter.wait()


vars(torch.standin).update(
    Event=Event,
    current_stream=lambda device=None: SimpleNamespace(),
    get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout)
        self.inner = inner
        return self

    def __repr__(self):
        return f"DeviceTensor({self.inner})"

    def tolist(self):
        meter.wait()
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = _compute(op, args, kwargs)
        return return_and_correct_aliasing(op, args, kwargs, result) if _has_aliases(op) else result


@cache
def _has_aliases(op):
    return any(argument.alias_info for argument in op._schema.arguments)


def _compute(op, args, kwargs):
    name = op.overloadpacket.__name__
    for rule in rules:
        rule(op, args, kwargs)
    tensors = _tensors([*args, *kwargs.values()])
    indices = _tensors(args[1]) if name in _INDEXING else []
    strays = [t for t in tensors if t.ndim and not isinstance(t, DeviceTensor) and all(t is not i for i in indices)]
    if strays and name not in _COPIES:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {DEVICE} and cpu.")
    destination = args[0].device if name == "copy_" else kwargs.get("device") or DEVICE
    if destination.type == "cpu" or name in _ANSWERS or any(index.dtype == torch.bool for index in indices):
        meter.wait()
    elif _is_blocking_upload(name, args, kwargs, indices):
        meter.wait(unless_in="from_host")  # that function copies without blocking only on CUDA
    if name in _PRODUCTS:
        meter.multiplications[args[-1].dtype] += args[-2].numel() * args[-1].shape[-1]
    inner_args, inner_kwargs = _mapped(_inner, args), {key: _mapped(_inner, value) for key, value in kwargs.items()}
    result = op(*inner_args, **inner_kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
    if destination.type == "cpu":
        return result
    changed = [t for t in tensors if isinstance(t, DeviceTensor) and op._schema.is_mutable]

    def wrap(inner):
        if isinstance(inner, DeviceTensor):  # in inference mode, `to` arrives whole, and names the device itself
            return inner
        return next((tensor for tensor in changed if tensor.inner is inner), None) if changed else None

    return _mapped(lambda t: DeviceTensor(t) if (w := wrap(t)) is None else w, result)


def _is_blocking_upload(name, args, kwargs, indices):
    """CUDA empties its queue for a plain copy from the host, and so for an index that lies there."""
    if name in _COPIES:
        is_blocking = not (kwargs.get("non_blocking") or any(args[2:]))
        return is_blocking and not isinstance(args[name == "copy_"], DeviceTensor)
    return any(index.ndim and not isinstance(index, DeviceTensor) for index in indices)


def _mapped(function, value):
    """Apply it to each tensor in nested lists and tuples. It runs for every operation, and pytree is slower."""
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, part) for part in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _inner(tensor):
    return tensor.inner if isinstance(tensor, DeviceTensor) else tensor


def _tensors(value):
    found = []
    _mapped(found.append, value)
    return found


def _copy_from(source, target, non_blocking=False):
    if not (non_blocking or isinstance(source, DeviceTensor)):
        meter.wait(unless_in="from_host")
    target.inner.copy_(_inner(source))
    return target


def _allocator(op):
    return lambda *args, **kwargs: _compute(op, args, kwargs)


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
_kernels.impl("empty.memory_format", _allocator(torch.ops.aten.empty.memory_format), "PrivateUse1")
_kernels.impl("empty_strided", _allocator(torch.ops.aten.empty_strided.default), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_options():
    """What puts a Trainer on the stand-in."""
    return {"strategy": SingleDeviceStrategy(DEVICE, Accelerator()), "accelerator": "auto", "devices": "auto"}
