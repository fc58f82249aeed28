"""The gateway's flags, which `serve` and `gateway` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labelport_client import contract

from ..gateway.settings import GatewaySettings
from ..machine.cores import usable_cores
from .options import flag
from .output import say

if TYPE_CHECKING:
    from ..gateway.workers import Workers

_PANEL = "Gateway"
DEFAULTS = GatewaySettings()

Host = Annotated[str, flag("host", "Where the gateway listens.", _PANEL)]
Port = Annotated[
    int | None, flag("port", "The gateway's port.", _PANEL, min=1, max=65535, show_default="8080")
]
ApiKey = Annotated[
    str | None, flag("api-key", "The key that callers must send. Prefer the variable.", _PANEL)
]
KeysFile = Annotated[
    Path | None,
    flag("api-keys-file", "Lines of NAME KEY [RATE], read again as they change.", _PANEL),
]
Anonymous = Annotated[bool, flag("allow-anonymous", "Listen beyond loopback with no key.", _PANEL)]
TlsCert = Annotated[Path | None, flag("tls-cert", "A PEM certificate chain, for HTTPS.", _PANEL)]
TlsKey = Annotated[Path | None, flag("tls-key", "Its PEM key.", _PANEL)]
WorkerCount = Annotated[
    int | None, flag("workers", "Gateway processes.", _PANEL, min=1, max=256, show_default="2 to 8")
]
MaxInFlight = Annotated[
    int, flag("max-in-flight", "Requests at once, over all workers.", _PANEL, min=1)
]
UploadTimeout = Annotated[
    float, flag("upload-timeout", "Seconds that an upload may stall.", _PANEL, min=0.1, max=3600)
]
Drain = Annotated[
    float,
    flag("drain-seconds", "How long to go on serving, unready, after a signal.", _PANEL, min=0),
]
PublicMetrics = Annotated[bool, flag("public-metrics", "Let /metrics be read with no key.", _PANEL)]
AccessLog = Annotated[
    bool,
    typer.Option(
        help="Log a line of JSON for each request.",
        envvar="LABELPORT_ACCESS_LOG",
        rich_help_panel=_PANEL,
    ),
]


def workers_for(flags: dict[str, Any], triton_url: str, metrics_url: str | None) -> "Workers":
    """`flags` are a command's arguments by name. The port is open when this returns."""
    from ..gateway.listening import listen
    from ..gateway.workers import Workers

    def path(name: str) -> str | None:
        return flags[name] and str(flags[name].absolute())

    settings = GatewaySettings(
        triton_url=triton_url,
        triton_metrics_url=metrics_url,
        api_key=flags["api_key"],
        keys_file=path("api_keys_file"),
        tls_cert=path("tls_cert"),
        tls_key=path("tls_key"),
        workers=flags["workers"] or min(8, max(2, usable_cores() // 4)),
        max_in_flight=flags["max_in_flight"],
        upload_timeout=flags["upload_timeout"],
        drain_seconds=flags["drain_seconds"],
        public_metrics=flags["public_metrics"],
        access_log=flags["access_log"],
    )
    listener = listen(flags["host"], flags["port"], settings, anonymous=flags["allow_anonymous"])
    if (port := listener.getsockname()[1]) != (flags["port"] or contract.GATEWAY_PORT):
        say(f"Port {contract.GATEWAY_PORT} is in use, so the gateway takes {port}; see --port.")
    return Workers(listener, settings)
