"""Where Triton listens."""

import errno
import ipaddress
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from labelport_client import contract

from ..errors import CannotRun


@dataclass(frozen=True)
class Addresses:
    host: str = contract.HOST
    http_port: int = contract.HTTP_PORT
    grpc_port: int = contract.GRPC_PORT
    metrics_port: int = contract.METRICS_PORT

    @classmethod
    def any_free(cls) -> Self:
        with ExitStack() as stack:
            held = [stack.enter_context(socket.create_server((contract.HOST, 0))) for _ in range(3)]
            return cls(contract.HOST, *(each.getsockname()[1] for each in held))

    @property
    def local_host(self) -> str:
        """The address at which this machine reaches the server."""
        return contract.HOST if self.host == "0.0.0.0" else self.host

    @property
    def http_url(self) -> str:
        return f"http://{self.local_host}:{self.http_port}"

    @property
    def grpc_url(self) -> str:
        return f"grpc://{self.local_host}:{self.grpc_port}"

    @property
    def metrics_url(self) -> str:
        return f"http://{self.local_host}:{self.metrics_port}/metrics"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def check_free(self) -> None:
        ports = {
            "--http-port": self.http_port,
            "--grpc-port": self.grpc_port,
            "--metrics-port": self.metrics_port,
        }
        if len(set(ports.values())) < len(ports):
            raise CannotRun(f"{', '.join(ports)} must all differ")
        for flag, port in ports.items():
            try:
                socket.create_server((self.host, port)).close()
            except OSError as error:
                raise self._cannot_listen(error, port, flag) from None

    def listen_for_grpc(self) -> socket.socket:
        """As gRPC's own servers do, it takes 0.0.0.0 to include IPv6."""
        both = self.host == "0.0.0.0" and socket.has_dualstack_ipv6()
        try:
            return socket.create_server(
                ("::" if both else self.host, self.grpc_port),
                family=socket.AF_INET6 if both else socket.AF_INET,
                backlog=socket.SOMAXCONN,
                dualstack_ipv6=both,
            )
        except OSError as error:
            raise self._cannot_listen(error, self.grpc_port, "--grpc-port") from None

    def claim_http_port(self) -> socket.socket:
        """Hold this while serving. Triton shares that port, and would with a second Triton too."""
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0labelport {self.host}:{self.http_port}")
        except OSError:
            claim.close()
            raise _in_use(self.http_port, "--http-port") from None
        return claim

    def _cannot_listen(self, error: OSError, port: int, flag: str) -> CannotRun:
        if error.errno == errno.EADDRINUSE:
            return _in_use(port, flag)
        reason = f"{self.host}:{port} ({errno.errorcode.get(error.errno or 0)})"
        return CannotRun(f"cannot listen on {reason}; check --triton-host and {flag}")


def _in_use(port: int, flag: str) -> CannotRun:
    advice = f"stop what listens there, or choose another with {flag}"
    return CannotRun(f"port {port} is in use; {advice}")


def ipv4_of(host: str) -> str:
    try:
        return socket.gethostbyname(host or "0.0.0.0")
    except (OSError, UnicodeError):
        raise CannotRun(f"--triton-host: {host!r} is not an IPv4 address or a known name") from None
