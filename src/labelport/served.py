"""What the supervisor tells the gateway's workers about the model that its Triton now serves."""

from dataclasses import dataclass

from labelport_client import ModelInfo

from .runtime.settings import AdmitSettings


@dataclass(frozen=True)
class ServedModel:
    # When this Triton started, and its number for the model. Its statistics begin anew with either.
    started: float
    version: int
    info: ModelInfo
    admit: AdmitSettings
    labels: list[str]
    fused: bool
    # Where Triton listens, and where the slots go. Only this user can reach them.
    http_socket: str
    metrics_socket: str
    slots_folder: str
    # The images in a batch, the slots that each worker has, and how many are for large JPEGs.
    batch: int
    slots: int
    large_slots: int
    slot_bytes: int
    # The threads that convert each class of other files.
    converters: int
    # A JPEG to warm up with.
    sample: bytes
