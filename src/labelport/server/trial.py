"""See whether a loaded model gives sensible answers."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tritonclient.grpc as protocol
from tritonclient.utils import InferenceServerException

from ..errors import CannotRun, first_line
from ..repository.sample import photo_like_jpeg
from ..runtime import names
from .addresses import Addresses
from .fitted import Deployment

_PATIENCE = 120.0
_BUSY = ("overloaded:", "queue size")


def connect(addresses: Addresses) -> Any:
    address = f"{addresses.local_host}:{addresses.grpc_port}"
    return protocol.InferenceServerClient(address, channel_args=[("grpc.enable_http_proxy", 0)])


def try_out(triton: Any, model: str, deployment: Deployment) -> None:
    """On a GPU it also reaches every instance, whose first tensor takes half a second."""
    data = np.frombuffer(photo_like_jpeg(), np.uint8)[np.newaxis]
    image = protocol.InferInput(names.IMAGE, data.shape, "UINT8").set_data_from_numpy(data)
    count = 8 * deployment.tuning.batch if deployment.spec.on_gpu else 2

    def ask(_: int) -> None:
        scores = _answer(triton, model, image)
        if scores.shape != (1, deployment.spec.weights.classes) or not np.isfinite(scores).all():
            raise CannotRun("the model's scores for a sample picture are not numbers")

    with ThreadPoolExecutor(max(1, count // 8)) as pool:
        list(pool.map(ask, range(count)))


def _answer(triton: Any, model: str, image: Any) -> Any:
    give_up = time.monotonic() + _PATIENCE
    while True:
        try:
            return triton.infer(model, [image], client_timeout=_PATIENCE).as_numpy(
                names.PROBABILITIES
            )
        except InferenceServerException as error:
            if time.monotonic() > give_up or not any(sign in str(error) for sign in _BUSY):
                raise CannotRun(
                    f"the model failed on a sample picture: {first_line(error)}"
                ) from None
        time.sleep(0.01)
