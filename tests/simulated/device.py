"""A device that stands in for a GPU. Its tensors hold their values on the CPU, and it keeps CUDA's rules.

It refuses to mix them with the host's tensors, and it notes each operation at which CUDA makes the host wait.
Installing it changes the process for good, so tests do that in a process of their own.
"""

import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar
from weakref import WeakSet

import mmengine.device.utils
import torch
from mmengine.structures import instance_data
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
#: Their result is a number on the host, or has a shape that depends on the values.
READING = (aten._local_scalar_dense, aten.equal, aten.is_nonzero, aten.nonzero, aten.masked_select, aten._unique2)
#: Kernels that any new backend must bring, and the CPU's own for each.
STAND_INS = {
    aten.convolution_overrideable.default: aten.convolution.default,
    aten.convolution_backward_overrideable.default: lambda grad, images, weight, *rest: aten.convolution_backward(
        grad, images, weight, None, *rest
    ),
}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=torch.device(NAME, 0), **layout)
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.on_host})"

    def tolist(self):
        return self.cpu().tolist()


class Device(TorchDispatchMode):
    """While it is entered, new tensors can be made on the device too."""

    #: What made the host wait, or was copied from memory that is not pinned, and where.
    waits: ClassVar = []
    pinned: ClassVar = WeakSet()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    kind = operation.overloadpacket
    if kind is aten.is_pinned:
        return args[0].untyped_storage() in Device.pinned
    if kind is aten._pin_memory:
        Device.pinned.add((copy := args[0].clone()).untyped_storage())
        return copy
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    reads_device = any(isinstance(each, DeviceTensor) for each in tensors)
    target = args[0].device if kind is aten.copy_ else kwargs.get("device")
    writes_device = reads_device if target is None else torch.device(target).type == NAME
    if not reads_device and not writes_device:
        return operation(*args, **kwargs)
    _keep_the_rules(kind, args, kwargs, tensors, writes_device)

    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda each: each.on_host, (args, kwargs))
    host_kwargs = {**host_kwargs, "device": torch.device("cpu")} if kwargs.get("device") else host_kwargs
    result = STAND_INS.get(operation, operation)(*host_args, **host_kwargs)
    changed = {id(getattr(each, "on_host", each)): each for each in tensors if operation._schema.is_mutable}
    wrap = DeviceTensor if writes_device else lambda values: values
    result = tree_map_only(torch.Tensor, lambda each: changed[id(each)] if id(each) in changed else wrap(each), result)
    is_reshaped_in_place = torch.Tag.inplace_view in operation.tags
    return return_and_correct_aliasing(operation, args, kwargs, result) if is_reshaped_in_place else result


def _keep_the_rules(kind, args, kwargs, tensors, writes_device):
    from_host = [each for each in tensors if not isinstance(each, DeviceTensor) and each.ndim]  # A scalar may mix.
    if kind in COPIES:
        source, does_not_wait = tensors[-1], kwargs.get("non_blocking") or (len(args) > 2 and args[2])
        if not writes_device:
            _note("a copy to the host")
        elif not isinstance(source, DeviceTensor) and not (does_not_wait and source.untyped_storage() in Device.pinned):
            _note("a copy from memory that is not pinned" if does_not_wait else "a blocking copy to the device")
        return
    if kind in INDEXING and isinstance(args[0], DeviceTensor):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool or not isinstance(index, DeviceTensor) for index in indices):
            _note("indexing by a mask, or by the host's tensor")
        from_host = [each for each in from_host if not any(each is index for index in indices)]
    if from_host and len(from_host) < len(tensors) and any(isinstance(each, DeviceTensor) for each in tensors):
        raise RuntimeError(f"{kind} got tensors of the host and of the device, at {_caller()}")
    if (generator := kwargs.get("generator")) and generator.device.type != NAME:
        raise RuntimeError(f"{kind} got the host's generator, at {_caller()}")
    if kind in READING:
        _note(str(kind))


def _note(what):
    Device.waits.append(f"{what} at {_caller()}")


def _caller():
    frames = (frame for frame, _ in traceback.walk_stack(None))
    skipped = (__file__, str(Path(torch.__file__).parent) + "/")
    frame = next(frame for frame in frames if not frame.f_code.co_filename.startswith(skipped))
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"


def _any_tensor_of(dtype):
    def is_one(cls, value):
        return isinstance(value, torch.Tensor) and value.dtype == dtype

    return type("Check", (type,), {"__instancecheck__": is_one})(str(dtype), (), {})


@contextmanager
def installed():
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    mmengine.device.utils.DEVICE = NAME
    # mmengine lists the index types of each device that it knows.
    instance_data.BoolTypeTensor = instance_data.BoolTypeTensor | _any_tensor_of(torch.bool)
    instance_data.LongTypeTensor = instance_data.LongTypeTensor | _any_tensor_of(torch.int64)
    instance_data.IndexType = instance_data.IndexType | instance_data.BoolTypeTensor | instance_data.LongTypeTensor
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=...)` then copies, as it does for CUDA.
    with torch.autograd.set_multithreading_enabled(False), Device():
        yield
