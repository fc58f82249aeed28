"""`labelport serve`."""

import os
import shlex
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from labelport_client import contract

from ..choices import Device, Layout
from ..errors import CannotRun
from ..machine.gpus import find_gpus
from ..server import checks
from ..server.addresses import Addresses, ipv4_of
from . import fronting as g
from . import options as o
from .output import say

if TYPE_CHECKING:
    from ..server.stage import Deployment
    from ..spec import Spec

_EXPOSED = (
    "Warning: Triton will listen on {host}. Its ports have no keys and no TLS, they let a caller "
    "go round admit's checks, and this version (2.51) has known critical flaws in its HTTP front "
    "end and Python backend. Keep them to callers that you trust."
)
_CARRY_OVER = (
    "The hardware decoder can fill a corrupt JPEG with an earlier image's pixels. If your callers\n"
    "do not trust one another, pass --jpeg-decoder cuda.\n"
)


def _port(name: str, help: str) -> Any:
    return o.flag(name, help, min=1, max=65535)


def serve(
    repository: o.Repository = o.DEFAULT_REPOSITORY,
    device: o.OnDevice = Device.AUTO,
    layout: Annotated[
        Layout, o.flag("layout", "auto is fused on a GPU and the ensemble on the CPU.")
    ] = Layout.AUTO,
    triton_host: Annotated[
        str, o.flag("triton-host", "Where Triton listens. Keep it to trusted callers.")
    ] = contract.HOST,
    http_port: Annotated[int, _port("http-port", "Triton's HTTP port.")] = contract.HTTP_PORT,
    grpc_port: Annotated[int, _port("grpc-port", "Triton's gRPC port.")] = contract.GRPC_PORT,
    metrics_port: Annotated[
        int, _port("metrics-port", "Triton's Prometheus port.")
    ] = contract.METRICS_PORT,
    verbose: Annotated[bool, o.flag("verbose", "Show all of Triton's log.")] = False,
    model: o.Model = None,
    revision: o.Revision = None,
    labels: o.Labels = None,
    int8: o.Int8 = None,
    jpeg_decoder: o.Decoder = None,
    input_size: o.InputSize = None,
    crop_pct: o.CropPct = None,
    interpolation: o.Resample = None,
    mean: o.Mean = None,
    std: o.Std = None,
    max_bytes: o.MaxBytes = None,
    max_pixels: o.MaxPixels = None,
    max_images: o.MaxImages = None,
    max_queue: o.MaxQueue = None,
    queue_timeout: o.QueueTimeout = None,
    no_gateway: Annotated[
        bool, o.flag("no-gateway", "Serve Triton's ports alone.", "Gateway")
    ] = False,
    host: g.Host = contract.HOST,
    port: g.Port = None,
    api_key: g.ApiKey = None,
    api_keys_file: g.KeysFile = None,
    allow_anonymous: g.Anonymous = False,
    tls_cert: g.TlsCert = None,
    tls_key: g.TlsKey = None,
    workers: g.WorkerCount = None,
    max_in_flight: g.MaxInFlight = g.DEFAULTS.max_in_flight,
    upload_timeout: g.UploadTimeout = g.DEFAULTS.upload_timeout,
    drain_seconds: g.Drain = g.DEFAULTS.drain_seconds,
    public_metrics: g.PublicMetrics = False,
    access_log: g.AccessLog = True,
) -> None:
    """Serve the repository with Triton and the gateway, building it first if the flags differ."""
    flags = dict(locals())
    checks.require(checks.server_checks())
    addresses = Addresses(ipv4_of(triton_host), http_port, grpc_port, metrics_port)
    addresses.check_free()
    if port in (http_port, grpc_port, metrics_port):
        raise CannotRun("--port must differ from Triton's three ports")
    if port is None and contract.GATEWAY_PORT in (http_port, grpc_port, metrics_port):
        flags["port"] = Addresses.any_free().http_port
    if not addresses.is_loopback:
        say(_EXPOSED.format(host=addresses.host))

    from ..server.deployment import deployment_for
    from ..server.supervisor import Supervisor

    repository = repository.resolve()
    supervisor = Supervisor(addresses, say, verbose=verbose)
    front = None if no_gateway else g.workers_for(flags, addresses.http_url, addresses.metrics_url)

    def ready() -> None:
        if front:
            front.wait_until_up()
        print(_banner(deployment, addresses, front.url if front else None), flush=True)

    def stopping() -> None:
        if front:
            front.stop(supervisor.is_hurried)

    # The gateway starts first, so that it is live, and not ready, through a long build.
    with front or nullcontext():
        deployment = deployment_for(repository, _prepare(repository, flags), layout)
        say("Starting Triton and warming it up.")
        supervisor.run(deployment, ready, stopping)


def _prepare(repository: Path, flags: dict[str, Any]) -> "Spec":
    """The spec to serve. Limits apply to this run alone, and never cause a build."""
    from ..repository.manifest import read_manifest
    from ..repository.swap import recover
    from ..spec import Limits
    from .building import build_aloud, naming_the_flag, wishes_from

    recover(repository)
    built = read_manifest(repository)
    with naming_the_flag():
        wishes = wishes_from(flags)
        recipe = wishes.recipe(built.spec.recipe if built else None)
        stored = built.spec.limits if built else Limits()
        limits = wishes.limits(stored)
        if recipe.device is Device.GPU:
            checks.require(checks.gpu_checks())
        elif wishes.device is Device.AUTO and (find_gpus().usable or find_gpus().fault):
            say("This repository was built for the CPU; pass --device gpu to use the GPU.")
        if not built or not wishes.is_met_by(built, recipe):
            built = build_aloud(recipe, stored, repository)
    if damaged := built.damaged_file(repository):
        raise CannotRun(
            f"{repository / damaged} is missing or changed; run `labelport build` again"
        )
    return built.spec.model_copy(update={"limits": limits})


def _banner(deployment: "Deployment", addresses: Addresses, gateway: str | None) -> str:
    from .building import describe

    spec = deployment.spec
    gpus = ", ".join(gpu.name for gpu in find_gpus().usable)
    layout = Layout.FUSED if deployment.fused else Layout.ENSEMBLE
    url = "" if addresses.http_url == contract.DEFAULT_URL else f" --url {addresses.http_url}"
    rest = f"  Gateway  {gateway}  (a web page; the REST routes are at /docs)\n" if gateway else ""
    return (
        f"Ready: {describe(spec)} on the {f'GPU ({gpus})' if spec.on_gpu else 'CPU'}, {layout}.\n"
        f"{rest}"
        f"  HTTP     {addresses.http_url}\n"
        f"  gRPC     {addresses.grpc_url}\n"
        f"  Metrics  {addresses.metrics_url}\n"
        f"{_CARRY_OVER if spec.hardware_decoder else ''}"
        f"Try: {_own_command()} classify{url} photo.jpg"
    )


def _own_command() -> str:
    """How to run labelport from a shell in which its environment may not be active."""
    script = Path(sys.executable).with_name("labelport")
    if shutil.which("labelport") == str(script):
        return "labelport"
    if not script.exists():
        return shlex.join([sys.executable, "-m", "labelport"])
    return shlex.quote(min(str(script), os.path.relpath(script), key=len))
