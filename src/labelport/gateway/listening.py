"""Open the gateway's port, once it is safe to."""

import errno
import ipaddress
import socket
import ssl

from labelport_client import contract

from ..errors import CannotRun
from .keys import Keys
from .settings import GatewaySettings

_BACKLOG = 4096


def listen(
    host: str, port: int | None, settings: GatewaySettings, *, anonymous: bool
) -> socket.socket:
    """With no `port`, the usual one if it is free, or else any."""
    Keys(settings, complain=print)
    _check_tls(settings)
    try:
        family, *_, address = socket.getaddrinfo(host or "0.0.0.0", 0, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise CannotRun(f"--host: {host!r} is not an address or a known name") from None
    if host == "localhost":
        family, address = socket.AF_INET, (contract.HOST, 0)
    if not (ipaddress.ip_address(address[0]).is_loopback or settings.has_keys or anonymous):
        raise CannotRun(
            f"--host {host} would let anyone on the network in; "
            "pass --api-key or --api-keys-file, or else --allow-anonymous"
        )
    for wanted in [port] if port else [contract.GATEWAY_PORT, 0]:
        try:
            return socket.create_server(
                (address[0], wanted),
                family=family,
                backlog=_BACKLOG,
                dualstack_ipv6=address[0] == "::",
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                reason = f"{host}:{wanted} ({errno.errorcode.get(error.errno or 0)})"
                raise CannotRun(f"cannot listen on {reason}; check --host and --port") from None
    raise CannotRun(
        f"port {port} is in use; stop what listens there, or choose another with --port"
    )


def url_of(listener: socket.socket, settings: GatewaySettings) -> str:
    """The address at which this machine reaches it."""
    host, port = listener.getsockname()[:2]
    host = contract.HOST if ipaddress.ip_address(host).is_unspecified else host
    return f"http{'s' if settings.tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{port}"


def _check_tls(settings: GatewaySettings) -> None:
    if settings.tls_key and not settings.tls_cert:
        raise CannotRun("--tls-key needs --tls-cert")
    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password=lambda: "")
        except OSError as error:
            reason = getattr(error, "reason", None) or error.strerror
            raise CannotRun(
                f"--tls-cert and --tls-key must name a PEM certificate and its key, "
                f"with no passphrase ({reason})"
            ) from None
