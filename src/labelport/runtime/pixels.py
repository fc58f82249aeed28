"""A request's preprocessed images."""

from typing import Any

import onnxruntime
import triton_python_backend_utils as pb_utils

from .batch import Rows
from .names import PIXELS
from .refusal import Refusal


def rows_of(request: Any, size: int, on_gpu: bool) -> Rows | Refusal:
    """The request owns the memory, and outlives these rows."""
    tensor = pb_utils.get_input_tensor_by_name(request, PIXELS)
    # Triton does not check a shape that two versions of a model disagree on.
    if tensor is None or list(tensor.shape()[1:]) != [3, size, size]:
        return Refusal("bad_request", f"{PIXELS} must have the shape [n, 3, {size}, {size}]")
    if tensor.is_cpu():
        address = tensor.as_numpy().ctypes.data
    else:
        address = onnxruntime.OrtValue.from_dlpack(tensor.to_dlpack()).data_ptr()
    return Rows(address, int(tensor.shape()[0]), size, on_gpu)
