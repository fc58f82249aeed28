"""How many instances, threads and queue places a deployment gets."""

from dataclasses import dataclass

from ...machine.gpus import Gpu
from ...spec import Limits, Spec

_GIB = 1 << 30


@dataclass(frozen=True)
class Tuning:
    """Instances of the GPU steps are counted for each GPU."""

    batch: int
    max_queue: int
    admit_instances: int
    decode_instances: int
    decode_threads: int
    network_instances: int
    network_threads: int
    # The batch sizes that get a CUDA graph each; other batches are padded up to one of them.
    batch_sizes: tuple[int, ...] = ()
    # The decoded pixels that one batch may hold.
    batch_pixels: int = 128_000_000
    # Whether any GPU may have a hardware JPEG decoder.
    jpeg_hardware: bool = True
    # The slots of shared memory that each gateway worker has, for a batch each.
    slots: int = 4
    # Those of them that are kept for large JPEGs.
    large_slots: int = 1
    slot_bytes: int = 8 << 20
    # The threads that each instance of `admit` has for each class of conversions.
    convert_threads: int = 2

    def queue_places(self, limits: Limits) -> int:
        """The user's limit, or else the one that suits the machine."""
        return limits.max_queue or self.max_queue

    def preprocess_threads(self, spec: Spec) -> int:
        """The hardware decoder is safe with one only.

        When it fails a batch, nvImageCodec hands the pictures on to the next codec while its other
        threads may still be looking for work. Two then decode the same one, and the batch hangs.
        """
        return 1 if self.jpeg_hardware and spec.hardware_decoder else self.decode_threads


def for_cpu(cores: int, *, fused: bool) -> Tuning:
    # One session stops scaling at a handful of threads; more sessions do not.
    sessions = 1 if fused else _between(1, cores // 4, 16)
    return Tuning(
        batch=8,
        max_queue=max(96, 16 * cores),
        admit_instances=(admits := _between(1, cores // 8, 8)),
        convert_threads=_between(1, cores // admits, 8),
        decode_instances=2 if fused else _between(1, cores // 16, 4),
        decode_threads=min(4, max(1, cores // 2)),
        network_instances=sessions,
        network_threads=cores // sessions,
        large_slots=(half := _between(3, sessions // 2 + 2, 6)),
        slots=2 * half,
    )


def for_gpus(cores: int, gpus: tuple[Gpu, ...], *, fused: bool) -> Tuning:
    share = max(1, cores // len(gpus))
    memory = min(gpu.memory for gpu in gpus)
    roomy = memory >= 14 * _GIB
    sizes = (1, 8, 16, 32, 48, 64) if roomy else (1, 4, 16, 32) if memory >= 7 * _GIB else (1, 8)
    return Tuning(
        batch=sizes[-1],
        max_queue=16 * sizes[-1] * len(gpus),
        admit_instances=(admits := _between(2, cores // 2, 16)),
        convert_threads=_between(1, cores // admits, 8),
        decode_instances=min((5 if fused else 4) if roomy else 2, max(1, share // 3)),
        decode_threads=2 if share >= 8 else 1,
        network_instances=2 if roomy and not fused else 1,
        network_threads=1,
        batch_sizes=sizes,
        batch_pixels=128_000_000 if roomy else 32_000_000,
        jpeg_hardware=any(gpu.jpeg_hardware for gpu in gpus),
        slot_bytes=20 << 20,
    )


def for_native_backends(on_gpu: bool) -> Tuning:
    """What a repository stores. It must not depend on the machine that built it."""
    return Tuning(
        batch=64 if on_gpu else 8,
        max_queue=1024 if on_gpu else 96,
        admit_instances=2,
        decode_instances=3 if on_gpu else 2,
        decode_threads=4 if on_gpu else 1,
        # With a queue limit and one instance, Triton's batcher oversleeps under overload.
        network_instances=2,
        network_threads=1 if on_gpu else 0,
    )


def _between(least: int, count: int, most: int) -> int:
    return max(least, min(count, most))
