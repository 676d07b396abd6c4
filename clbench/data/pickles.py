"""Reading pickles of arrays without running anything that they ask for."""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np


def _dtype(code: str | bytes, *_: object) -> np.dtype[Any]:
    dtype = np.dtype(code.decode() if isinstance(code, bytes) else code, copy=True)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError("it holds an array of objects, which is refused")
    return dtype


def _from_buffer(buffer: bytes, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(buffer, dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


# Our own stand-ins, since numpy's constructors can be made to follow pointers.
_STAND_INS: dict[tuple[str, str], object] = {
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _dtype,
    ("numpy", "_reconstruct"): lambda *_: np.empty(0, np.uint8),
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda dtype, data: np.frombuffer(data, dtype)[0].item(),
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("collections", "OrderedDict"): OrderedDict,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.partition(".")[0], name)
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")
        return _STAND_INS[key]


def load_arrays(stream: IO[bytes]) -> Any:
    return _with_text_keys(_ArrayUnpickler(stream, encoding="bytes").load())


def _with_text_keys(value: Any) -> Any:
    """Python 2's strings arrive as bytes."""
    if not isinstance(value, dict):
        return value
    return {
        key.decode() if isinstance(key, bytes) else key: _with_text_keys(item)
        for key, item in value.items()
    }
