"""Does what a damaged JPEG decodes to depend on what was decoded before it?

    python -m benchmarks.carry_over --repository model_repository

Each file goes through `admit`'s checks and the decoder twice, after two different sets of whole
pictures, and the two tensors must be equal bit for bit. As a control, truncated files are also
put past `admit`: where the decoder leaks, that row shows that this method sees it.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from labelport.machine.libraries import image_codecs_for_a_gpu
from labelport.runtime.admission import convert_request, inspect
from labelport.runtime.batch import Rows
from labelport.runtime.conversion import set_up_pillow
from labelport.runtime.decoder import Decoder
from labelport.runtime.picture import Picture
from labelport.runtime.refusal import Refusal

from . import damage
from .stages import Stages

CONTROL = "control: cut, past admit"
_FILES_EACH = 8


def on_host(rows: Rows) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """The bytes of each row."""
    if not rows.on_gpu:
        return np.array(rows).reshape(rows.count, -1).view(np.uint8)
    from labelport.runtime import cuda

    copy, stream = np.empty((rows.count, rows.row_bytes), np.uint8), cuda.Stream()
    stream.copy(copy.ctypes.data, rows.address, copy.nbytes)
    stream.wait()
    return copy


def measure(stages: Stages) -> dict[str, Counter[str]]:
    """For each kind of damage, how many files were refused, independent or dependent."""
    set_up_pillow(stages.admit.max_pixels)
    decoder = _as_served(stages)
    tally: dict[str, Counter[str]] = {kind: Counter() for kind in (*damage.KINDS, CONTROL)}
    for encoding in damage.ENCODINGS:
        earlier = [_picture(damage.whole(encoding, seed, (512, 800))) for seed in (1, 2)]
        for kind, counts in tally.items():
            passed = []
            for data in damage.damaged(encoding, "cut" if kind == CONTROL else kind, _FILES_EACH):
                try:
                    row = _picture(data)
                    found = row if kind == CONTROL else inspect(row.data, stages.admit)
                    passed += convert_request([found])
                except Refusal:
                    counts["refused"] += 1
            # The hardware decoder takes other paths for a lone image and for a batch.
            verdicts = _verdicts(decoder, passed, earlier) if passed else []
            for picture, together in zip(passed, verdicts, strict=True):
                (alone,) = _verdicts(decoder, [picture], earlier)
                counts["dependent" if "dependent" in (alone, together) else alone] += 1
    return tally


def _as_served(stages: Stages) -> Decoder:
    with tempfile.TemporaryDirectory() as folder:
        codecs = image_codecs_for_a_gpu(Path(folder, "codecs")) if stages.spec.on_gpu else {}
        with mock.patch.dict(os.environ, codecs):
            return Decoder(stages.decode, stages.gpu)


def _picture(data: bytes) -> Picture:
    return Picture(np.frombuffer(data, np.uint8), 0)


def _verdicts(decoder: Decoder, pictures: list[Picture], earlier: list[Picture]) -> list[str]:
    outcomes = []
    for before in earlier:
        for _ in range(3):
            decoder.decode([before] * len(pictures))
        rows, faults = decoder.decode(pictures)
        pairs = zip(on_host(rows), faults, strict=True)
        outcomes.append([None if fault else row.tobytes() for row, fault in pairs])
    return [
        "dependent" if one != other else "independent" if one else "refused"
        for one, other in zip(*outcomes, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repository", type=Path, default=Path("model_repository"))
    tally = measure(Stages(parser.parse_args().repository))
    print(json.dumps(tally, indent=1))
    raise SystemExit(any(counts["dependent"] for kind, counts in tally.items() if kind != CONTROL))


if __name__ == "__main__":
    main()
