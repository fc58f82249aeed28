"""An image that `admit` has passed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class Picture(NamedTuple):
    """A file that DALI reads correctly, and the pixels that it will decode to."""

    data: Bytes
    pixels: int
