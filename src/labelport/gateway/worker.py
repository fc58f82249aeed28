"""One gateway process.

Its orders come as a line on standard input, which keeps keys off its command line. When that
input closes, as it does however the parent ends, it finishes its requests and exits.
"""

import gc
import json
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

from .board import Board
from .settings import GatewaySettings

# Longer than a load balancer usually keeps an idle connection, so that it is the one to close.
_KEEP_ALIVE = 75
_LONGEST_GOODBYE = 130


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    settings, folder = GatewaySettings(**orders["settings"]), Path(orders["folder"])
    # prometheus_client reads this as it is imported.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
    import uvicorn

    from .app import create_app
    from .protocol import ImpatientProtocol

    ImpatientProtocol.header_timeout = settings.upload_timeout
    config = uvicorn.Config(
        create_app(settings, Board(folder, settings.workers), orders["worker"]),
        http=ImpatientProtocol,
        ws="none",
        loop="uvloop",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=_LONGEST_GOODBYE,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    server, dismissed = uvicorn.Server(config), threading.Event()

    def wait_for_the_end() -> None:
        os.read(0, 1)
        dismissed.set()
        server.should_exit = True

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    gc.freeze()
    gc.set_threshold(20_000)
    server.run([socket.socket(fileno=orders["socket"])])
    if dismissed.is_set():
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
