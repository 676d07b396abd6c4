"""A device that computes on the CPU, and refuses what CUDA would refuse or wait for.

It cannot show CUDA's numerics, autocast, streams or memory, nor the code that asks for "cuda" by
name. PyTorch cannot unregister a device, so only a process of its own may import this.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(device=...) reaches the mode
torch.autograd.set_multithreading_enabled(False)
torch.pretend.manual_seed_all, torch.pretend._is_in_bad_fork = lambda seed: None, lambda: False

DEVICE = torch.device("pretend:0")
# From the docstring of torch.use_deterministic_algorithms.
NOT_DETERMINISTIC = (
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward"),
    *("upsample_bicubic2d_backward", "_upsample_bilinear2d_aa_backward", "nll_loss2d_forward"),
    *("grid_sampler_2d_backward", "max_unpool2d", "histc", "put_"),
)
HOST_READS = (
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "bincount"),
    *("masked_select", "masked_scatter_", "_unique2", "unique_consecutive", "repeat_interleave"),
)
COPIES = ("copy_", "_to_copy", "_has_compatible_shallow_copy_type")
TAKE_CPU_SCALARS = ("fill_", "masked_fill", "index_put", "where", "_foreach")


class Pretend(TorchDispatchMode):
    """While it is active, tensors can be on DEVICE."""

    in_step = False
    faults = ()  # an error that is raised within a backward pass aborts Python, so it waits here

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        self.host = host
        return self

    def __deepcopy__(self, memo):
        copy = OnDevice(self.host.clone()).requires_grad_(self.requires_grad)
        return memo.setdefault(id(self), copy)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("a tensor on the device cannot become an array")

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    name, target = operation.overloadpacket.__name__, kwargs.get("device")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    reads = any(isinstance(tensor, OnDevice) for tensor in tensors)
    writes = target.type == DEVICE.type if target else reads
    if not (reads or writes):
        return operation(*args, **kwargs)

    if fault := _fault(operation, args, kwargs, tensors, crosses=reads != writes):
        Pretend.faults += (f"{name} {fault}",)
    if Pretend.faults and torch._C._current_graph_task_id() == -1:
        first, Pretend.faults = Pretend.faults[0], ()
        raise RuntimeError(first)

    on_host, keywords = tree_map_only(OnDevice, lambda tensor: tensor.host, (args, kwargs))
    result = operation(*on_host, **keywords | ({"device": torch.device("cpu")} if target else {}))
    if name == "copy_":
        return args[0]
    if not writes:
        return result
    wrapped = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(operation, args, kwargs, wrapped)


def _fault(operation, args, kwargs, tensors, crosses):
    name = operation.overloadpacket.__name__
    is_indexing = name.startswith(("index", "_index_put")) and isinstance(args[1], list | tuple)
    indices = [index for index in args[1] if index is not None] if is_indexing else []
    strays = [t for t in tensors if not isinstance(t, OnDevice)]
    if name in NOT_DETERMINISTIC:
        return "has no deterministic form on CUDA"
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operation.name(), "CUDA"):
        return "has no CUDA kernel"
    if kwargs.get("generator") is not None:
        return "got a CPU generator"
    if name.startswith("_fused_adam") and any(map(_layouts_differ, *args[:4])):
        return "needs a parameter and its gradient in one layout"
    if Pretend.in_step and (
        name in HOST_READS
        or (name == "_to_copy" and crosses and not kwargs.get("non_blocking"))
        or any(index.dtype == torch.bool or index.is_cpu for index in indices)
    ):
        return "makes a training step wait for the device"
    strays = [stray for stray in strays if not any(stray is index for index in indices)]
    if torch.Tag.pointwise in operation.tags or name.startswith(TAKE_CPU_SCALARS):
        strays = [t for t in strays if t.ndim or (name.endswith("_") and t is args[0])]
    if strays and name not in COPIES:
        return f"mixes the device with a CPU tensor of {tuple(strays[0].shape)}"
    return None


def _layouts_differ(*tensors):
    def strides(tensor):
        return tuple(s for s, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)

    return len({*map(strides, tensors)}) > 1
