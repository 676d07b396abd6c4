"""A tree of tensors and JSON scalars as one safetensors file, for checkpoints and kept models."""

import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from clbench.core.errors import DamagedFile, RunError
from clbench.core.files import replacing, require_format

CHECKPOINT_FORMAT = 1
_LONGEST_HEADER = 100 * 10**6  # safetensors' limit
_BYTES_A_TENSOR = 120  # in that header


def save(path: Path, tree: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    layout = json.dumps({key: _encode(branch, tensors, key) for key, branch in tree.items()})
    if len(json.dumps(layout)) + _BYTES_A_TENSOR * len(tensors) > _LONGEST_HEADER:
        raise RunError(
            f"`state` is too large to save: its numbers, strings and {len(tensors):,} tensors take"
            f" over {_LONGEST_HEADER // 10**6} MB to list. Join them into a few large tensors."
        )
    header = {"format": CHECKPOINT_FORMAT, "checksum": _checksum(layout, tensors)}
    with replacing(path) as scratch:
        try:
            save_file(tensors, scratch, {"clbench": json.dumps(header), "tree": layout})
        except SafetensorError as error:
            raise RunError(f"cannot write {path}: {error}") from None


def load(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            header, layout = json.loads(metadata["clbench"]), metadata["tree"]
            require_format(path, header["format"], CHECKPOINT_FORMAT)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["checksum"] != _checksum(layout, tensors):
            raise DamagedFile(f"{path} is damaged: its checksum does not match.")
    except (SafetensorError, ValueError, KeyError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
    return {key: _decode(node, tensors, device) for key, node in json.loads(layout).items()}


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def megabytes(tree: Any) -> float:
    tensors = (leaf for leaf in leaves(tree) if isinstance(leaf, Tensor) and _can_be_saved(leaf))
    return sum(tensor.nbytes for tensor in tensors) / 2**20


def _can_be_saved(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
    return is_dense and not tensor.is_quantized and tensor.dtype != torch.complex128


def _encode(node: Any, tensors: dict[str, Tensor], where: str) -> Any:
    """Plain JSON would lose tuples and integer keys, and a resumed run would then differ."""
    if isinstance(node, Tensor):
        if not _can_be_saved(node):
            raise RunError(
                f"{where} is a tensor of {node.dtype} in the layout {node.layout}, which cannot be"
                " saved. Keep dense, real tensors in `state`: a sparse one's indices and values."
            )
        name = str(len(tensors))
        tensors[name] = node.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        # The memory order picks the kernels that read a tensor, and so their rounding.
        return {"tensor": name, "order": node.dim_order(), "grad": node.requires_grad}
    if isinstance(node, dict):
        pairs = [(key, value, f"{where}[{key!r}]") for key, value in node.items()]
        return {"dict": [[_encode(k, tensors, at), _encode(v, tensors, at)] for k, v, at in pairs]}
    if type(node) in (list, tuple):
        items = [_encode(item, tensors, f"{where}[{i}]") for i, item in enumerate(node)]
        return {type(node).__name__: items}
    if node is None or isinstance(node, str | int | float):
        return node
    raise RunError(
        f"{where} is a {type(node).__name__}, which cannot be saved. Keep only dicts, lists,"
        " tensors, numbers, strings and None in `state`."
    )


def _decode(node: Any, tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    match node:
        case {"tensor": name, "order": order, "grad": grad}:
            saved = tensors[name]
            tensor = torch.empty_permuted(saved.shape, order, dtype=saved.dtype, device=device)
            return tensor.copy_(saved).requires_grad_(grad)
        case {"dict": pairs}:
            return {_decode(k, tensors, device): _decode(v, tensors, device) for k, v in pairs}
        case {"list": items}:
            return [_decode(item, tensors, device) for item in items]
        case {"tuple": items}:
            return tuple(_decode(item, tensors, device) for item in items)
    return node


def _checksum(layout: str, tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(layout.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(
                tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum
            )
    return checksum
