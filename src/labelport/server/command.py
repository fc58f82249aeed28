"""tritonserver's command line."""

from .addresses import Addresses
from .stage import Stage

_CLOSED_APIS = "shared-memory,model-repository,logging,trace"
KEY_HEADER = "labelport-closed"
_MIB = 1 << 20
# The most that passes between two GPU steps: a full queue of fp16 images, twice over.
_COPIES_IN_FLIGHT = 2


def triton_command(
    stage: Stage,
    addresses: Addresses,
    gpus: int,
    *,
    shared_port: bool = False,
    relayed: bool = False,
) -> list[str]:
    deployment = stage.deployment
    spec, tuning = deployment.spec, deployment.tuning
    closed = f"{_CLOSED_APIS}:{KEY_HEADER}={stage.key}"
    grpc_address = f"unix-abstract:{stage.socket_name}" if relayed else addresses.host
    pool = 0
    if spec.on_gpu and not deployment.fused:
        images = tuning.queue_places(spec.limits) + spec.limits.max_images
        pool = _COPIES_IN_FLIGHT * images * 6 * spec.preprocessing.size**2
    return [
        str(stage.binary),
        f"--model-repository={stage.models}",
        f"--backend-directory={stage.backends}",
        "--disable-auto-complete-config",
        "--model-control-mode=explicit",
        "--load-model=*",
        # After a failed update, a version that is not ready says nothing of the one that serves.
        "--strict-readiness=false",
        f"--http-address={addresses.host}",
        f"--http-port={addresses.http_port}",
        f"--http-thread-count={tuning.http_threads}",
        f"--reuse-http-port={str(shared_port).lower()}",
        f"--grpc-address={grpc_address}",
        f"--grpc-port={addresses.grpc_port}",
        f"--metrics-address={addresses.host}",
        f"--metrics-port={addresses.metrics_port}",
        f"--http-restricted-api={closed}",
        f"--grpc-restricted-protocol={closed}",
        f"--allow-gpu-metrics={str(spec.on_gpu).lower()}",
        # The supervisor decides when waiting is over.
        "--exit-timeout-secs=7200",
        f"--backend-config=python,shm-region-prefix-name={stage.folder.name}_",
        f"--backend-config=python,shm-default-byte-size={32 * _MIB}",
        f"--backend-config=python,shm-growth-byte-size={32 * _MIB}",
        # No GPU tensor passes through Triton in the fused layout.
        *(["--pinned-memory-pool-byte-size=0"] if deployment.fused else []),
        *(f"--cuda-memory-pool-byte-size={gpu}:{pool}" for gpu in range(gpus) if pool),
    ]
