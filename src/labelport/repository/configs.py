"""Render every `config.pbtxt` from a spec."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as triton

from ..runtime import names
from ..runtime.settings import AdmitSettings, DecodeSettings, NetworkSettings
from ..spec import MOST_IMAGES, Spec
from .graph import GPU_BATCH_MULTIPLE
from .sample import SAMPLE_BYTES
from .tuning import Tuning, for_native_backends

PIPELINE = Path(names.PREPROCESS, "1", names.PIPELINE_FILE)
NETWORK = Path(names.NETWORK, "1", names.NETWORK_FILE)
SAMPLE = Path(names.PREPROCESS, "warmup", names.SAMPLE_FILE)
LABELS = Path(names.CLASSIFY, names.LABELS_FILE)

Config = Any


@dataclass(frozen=True)
class Local:
    """What our own backends need: where the model files are, and the queue that they share."""

    files: Path
    ledger: Path
    tuning: Tuning


def text(config: Config) -> str:
    return text_format.MessageToString(config, use_short_repeated_primitives=True)


def native_ensemble(spec: Spec) -> list[Config]:
    """The configs that a repository stores, for NVIDIA's backends."""
    tuning = for_native_backends(spec.on_gpu)
    largest = max(tuning.batch, spec.limits.max_images)
    admit, preprocess, network = steps = _steps(spec, tuning, largest)
    _tell(admit, admit_settings(spec, tuning, ledger=""))
    preprocess.parameters["num_threads"].string_value = str(tuning.decode_threads)
    # The hardware decoder sizes itself by its first batch. With no GPU driver, NVIDIA's DALI
    # backend fails on any batch of several requests.
    first_batch = tuning.batch if spec.on_gpu else 1
    _warm_up(preprocess, first_batch, dims=[SAMPLE_BYTES], input_data_file=names.SAMPLE_FILE)
    for step in (preprocess, network):
        _bound_queue(step, spec, tuning)
    network.parameters["intra_op_thread_count"].string_value = str(tuning.network_threads)
    network.parameters["session.intra_op.allow_spinning"].string_value = "0"
    sizes = range(1, 2)
    if spec.on_gpu:
        sizes = range(GPU_BATCH_MULTIPLE, largest + GPU_BATCH_MULTIPLE, GPU_BATCH_MULTIPLE)
        network.optimization.execution_accelerators.gpu_execution_accelerator.add(
            name="cuda", parameters={"prefer_nhwc": "1", "fuse_conv_bias": "1"}
        )
        network.parameters["cudnn_conv_algo_search"].string_value = "1"
    for size in sizes:
        _warm_up(network, min(size, largest), dims=network.input[0].dims, zero_data=True)
    return [*steps, _ensemble(spec, steps)]


def local_ensemble(spec: Spec, local: Local) -> list[Config]:
    """The same ensemble for our Python-based backends, which pass a ticket along."""
    admit, preprocess, network = steps = _steps(spec, local.tuning, MOST_IMAGES)
    _tell(admit, admit_settings(spec, local.tuning, str(local.ledger)))
    _tell(preprocess, decode_settings(spec, local))
    _tell(network, network_settings(spec, local))
    ticket = {"name": names.TICKET, "data_type": triton.TYPE_UINT8, "dims": [names.TICKET_BYTES]}
    for giver, taker in ((admit, preprocess), (preprocess, network)):
        giver.output.add(**ticket)
        taker.input.add(**ticket, optional=True)
    if spec.on_gpu:
        network.parameters["FORCE_CPU_ONLY_INPUT_TENSORS"].string_value = "no"
    return [*steps, _ensemble(spec, steps)]


def local_fused(spec: Spec, local: Local) -> list[Config]:
    """`classify` admits requests, and `fused` runs both model files in one process."""
    front = triton.ModelConfig(
        name=names.CLASSIFY,
        backend="python",
        max_batch_size=MOST_IMAGES,
        input=[_files(names.IMAGE)],
        output=[_probabilities(spec) | {"label_filename": names.LABELS_FILE}],
        dynamic_batching={},
        instance_group=[_instances(local.tuning.admit_instances, on_gpu=False)],
    )
    _tell(front, admit_settings(spec, local.tuning, str(local.ledger)))
    if local.tuning.front_batch:
        # Python cannot refuse a GPU's excess as fast as it comes, so Triton's queue does.
        front.dynamic_batching.preferred_batch_size.append(local.tuning.front_batch)
        _bound_queue(front, spec, local.tuning)
    fused = triton.ModelConfig(
        name=names.FUSED,
        backend="python",
        max_batch_size=MOST_IMAGES,
        input=[_files(names.ENCODED)],
        output=[_probabilities(spec)],
        instance_group=[_instances(1, spec.on_gpu)],
    )
    _tell(fused, decode_settings(spec, local))
    _tell(fused, network_settings(spec, local))
    return [front, fused]


def admit_settings(spec: Spec, tuning: Tuning, ledger: str) -> AdmitSettings:
    limits = spec.limits.model_dump()
    limits["max_queue"] = tuning.queue_places(spec.limits)
    geometry = spec.preprocessing.model_dump(mode="json", exclude={"mean", "std"})
    # A GPU's chroma is coarser than Pillow's, which shows once the picture is enlarged.
    shortest = spec.preprocessing.resize if spec.on_gpu else 0
    return AdmitSettings(**limits, **geometry, shortest_subsampled_side=shortest, ledger=ledger)


def decode_settings(spec: Spec, local: Local) -> DecodeSettings:
    return DecodeSettings(
        pipeline=str(local.files / PIPELINE),
        sample=str(local.files / SAMPLE),
        size=spec.preprocessing.size,
        batch=local.tuning.batch,
        batch_pixels=local.tuning.batch_pixels,
        decode_threads=local.tuning.decode_threads,
        lanes=local.tuning.decode_instances,
        ledger=str(local.ledger),
    )


def network_settings(spec: Spec, local: Local) -> NetworkSettings:
    return NetworkSettings(
        network=str(local.files / NETWORK),
        size=spec.preprocessing.size,
        classes=spec.weights.classes,
        batch=local.tuning.batch,
        batch_sizes=list(local.tuning.batch_sizes),
        network_threads=local.tuning.network_threads,
        ledger=str(local.ledger),
    )


def _steps(spec: Spec, tuning: Tuning, largest: int) -> list[Config]:
    side = spec.preprocessing.size
    pixel_type = triton.TYPE_FP16 if spec.on_gpu else triton.TYPE_FP32
    pixels = {"name": names.PIXELS, "data_type": pixel_type, "dims": [3, side, side]}
    batching = {"preferred_batch_size": [tuning.batch]}
    admit = triton.ModelConfig(
        name=names.ADMIT,
        backend="python",
        max_batch_size=largest,
        input=[_files(names.IMAGE)],
        output=[
            {"name": names.ENCODED, "data_type": triton.TYPE_UINT8, "dims": [-1]},
            {"name": names.AREA, "data_type": triton.TYPE_INT64, "dims": [1]},
        ],
        dynamic_batching={},
        instance_group=[_instances(tuning.admit_instances, on_gpu=False)],
    )
    preprocess = triton.ModelConfig(
        name=names.PREPROCESS,
        backend="dali",
        max_batch_size=largest,
        input=[_files(names.ENCODED)],
        output=[pixels],
        dynamic_batching=batching,
        instance_group=[_instances(tuning.decode_instances, spec.on_gpu)],
    )
    network = triton.ModelConfig(
        name=names.NETWORK,
        backend="onnxruntime",
        max_batch_size=largest,
        input=[pixels],
        output=[_probabilities(spec)],
        dynamic_batching=batching,
        instance_group=[_instances(tuning.network_instances, spec.on_gpu)],
    )
    return [admit, preprocess, network]


def _ensemble(spec: Spec, steps: list[Config]) -> Config:
    config = triton.ModelConfig(
        name=names.CLASSIFY,
        platform="ensemble",
        max_batch_size=steps[0].max_batch_size,
        input=[{"name": names.IMAGE, "data_type": triton.TYPE_UINT8, "dims": [-1]}],
        output=[_probabilities(spec) | {"label_filename": names.LABELS_FILE}],
    )
    wires = {names.IMAGE: names.IMAGE}
    for step in steps:
        inputs = {tensor.name: wires[tensor.name] for tensor in step.input}
        prefix = "" if step is steps[-1] else f"{step.name}."
        wires = {each.name: prefix + each.name for each in step.output if each.name != names.AREA}
        config.ensemble_scheduling.step.add(
            model_name=step.name, model_version=-1, input_map=inputs, output_map=wires
        )
    return config


def _files(name: str) -> dict[str, Any]:
    # Without ragged batching, files of different lengths silently run one at a time.
    return {"name": name, "data_type": triton.TYPE_UINT8, "dims": [-1], "allow_ragged_batch": True}


def _probabilities(spec: Spec) -> dict[str, Any]:
    classes = spec.weights.classes
    return {"name": names.PROBABILITIES, "data_type": triton.TYPE_FP32, "dims": [classes]}


def _instances(count: int, on_gpu: bool) -> dict[str, Any]:
    return {"count": count, "kind": "KIND_GPU" if on_gpu else "KIND_CPU"}


def _tell(config: Config, settings: AdmitSettings | DecodeSettings | NetworkSettings) -> None:
    for name, value in asdict(settings).items():
        config.parameters[name].string_value = json.dumps(value)


def _bound_queue(config: Config, spec: Spec, tuning: Tuning) -> None:
    policy = config.dynamic_batching.default_queue_policy
    policy.max_queue_size = tuning.queue_places(spec.limits)
    policy.default_timeout_microseconds = round(spec.limits.queue_timeout * 1e6)


def _warm_up(config: Config, batch: int, **data: Any) -> None:
    entry = config.input[0]
    inputs = {entry.name: {"data_type": entry.data_type, **data}}
    config.model_warmup.add(name=f"batch of {batch}", batch_size=batch, inputs=inputs)
