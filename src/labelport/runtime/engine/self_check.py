"""Check at start-up that the decoder and the network give consistent results.

On a GPU that was short of memory as they loaded, one has given wrong answers and no error.
"""

import numpy as np
from numpy.typing import NDArray

from .buffers import Rows

_ADVICE = "if the GPU is short of memory, free some"


def on_host(rows: Rows) -> NDArray[np.float32]:
    if not rows.on_gpu:
        return np.array(rows)
    from . import cuda

    values = np.empty((rows.count, 3, *rows.size), np.float16)
    cuda.copy(values.ctypes.data, rows.address, values.nbytes)
    return values[..., ::4, ::4].astype(np.float32)


def check_decoder(first: NDArray[np.float32], second: NDArray[np.float32]) -> None:
    """Two batches in which two pictures take turns, the second beginning with the other one."""
    apart = abs(first[0] - second[0]).mean()
    one = np.concatenate([first[0::2], second[1::2]]) - first[0]
    other = np.concatenate([second[0::2], first[1::2]]) - second[0]
    if not apart or max(abs(each).mean(axis=(1, 2, 3)).max() for each in (one, other)) > apart / 8:
        raise RuntimeError(f"the decoder gives one picture different pixels; {_ADVICE}")


def check_network(answers: list[NDArray[np.float32]]) -> None:
    """The scores at each batch size, with one picture in every row."""
    rows = np.concatenate(answers)
    if np.isnan(rows).any():
        raise RuntimeError("the network's scores are NaN on this GPU; build it again with --force")
    if abs(rows - rows[0]).sum(axis=1).max() > 0.25 * max(1, abs(rows[0]).sum()):
        raise RuntimeError(f"the network's answer depends on the batch's size; {_ADVICE}")
