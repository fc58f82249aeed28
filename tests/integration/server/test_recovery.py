"""`labelport serve` recovers when a process dies or freezes."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx2 as httpx
import numpy as np
import psutil
import pytest

from labelport_client import Client, LabelportError, Unavailable
from tests.support.pictures import jpeg
from tests.support.processes import frozen, living
from tests.support.servers import Server, on_cores, wait_for
from tests.support.triton_client import Stock

FILES = [jpeg(seed) for seed in range(6)]


@pytest.fixture(scope="module")
def server(tiny_repository):
    """These tests restart its Triton, and each leaves it serving again."""
    # On two cores, each step has one process.
    with Server(tiny_repository, "--layout=ensemble", command=on_cores(2), gateway=True) as running:
        yield running


@pytest.fixture(scope="module")
def expected(server):
    """The probabilities of FILES, far enough apart that one cannot pass for another."""
    found = Stock(server).probabilities(*FILES)
    assert np.diff(np.sort(found.max(axis=1))).min() > 3e-5
    return found


@contextmanager
def restarting(server):
    """The block costs the server one restart, which is then waited for."""
    before = server.log.count("Serving again")
    yield
    wait_for(lambda: server.log.count("Serving again") == before + 1, "the restart", 120)
    with Client(server.grpc_url) as client:
        wait_for(client.is_ready, "the gateway to be ready")


@contextmanager
def callers(server, expected):
    """Keeps requests in flight. Gives a list of outcomes: "right", "wrong" or an error's code."""
    outcomes, over = [], threading.Event()

    def call(data, right):
        while not over.is_set():
            try:
                is_right = client.classify(data)[0].score == pytest.approx(right.max(), abs=1e-5)
                outcomes.append("right" if is_right else "wrong")
            except LabelportError as error:
                outcomes.append(error.code)

    with Client(server.grpc_url, retries=0) as client, ThreadPoolExecutor(12) as pool:
        wait_for(client.is_ready, "the client to connect")
        calls = [pool.submit(call, *each) for each in [*zip(FILES, expected, strict=True)] * 2]
        try:
            wait_for(lambda: len(outcomes) > 12, "the first answers")
            assert set(outcomes) == {"right"}
            yield outcomes
        finally:
            over.set()
    assert [each.exception() for each in calls] == [None] * 12


def kill_under_load(server, victim, expected):
    with restarting(server), callers(server, expected) as outcomes:
        (server.triton() if victim == "tritonserver" else server.backend(victim)).kill()
        wait_for(lambda: "unavailable" in outcomes, "a caller to notice")
    assert set(outcomes) == {"right", "unavailable"}
    assert Stock(server).probabilities(*FILES) == pytest.approx(expected, abs=1e-5)
    assert len(server.shared_memory()) == len(server.triton().children())


@pytest.mark.parametrize("victim", ["preprocess", "network", "tritonserver"])
def test_service_comes_back_after_a_process_is_killed_under_load(server, expected, victim):
    kill_under_load(server, victim, expected)


def test_the_fused_layout_comes_back_too(tiny_repository, expected):
    with Server(tiny_repository, "--layout=fused") as server:
        kill_under_load(server, "fused", expected)


def test_a_server_that_is_frozen_for_a_few_seconds_is_left_alone(server, expected):
    def freeze(processes):
        with ExitStack() as stack:
            for process in processes:
                stack.enter_context(frozen(process))
            time.sleep(3)

    triton = server.triton()
    with callers(server, expected) as outcomes:
        freeze([triton])
    assert set(outcomes) == {"right"}
    freeze(server.family())
    assert Stock(server).probabilities(*FILES) == pytest.approx(expected, abs=1e-5)
    assert server.triton() == triton


def test_a_frozen_backend_never_mixes_up_answers(server, expected):
    def first_answer(data):
        def answered():
            future = stock.start(data)
            return None if future.exception() else future

        return wait_for(answered, "an answer", 120).result().as_numpy("PROBABILITIES")[0]

    stock, backend = Stock(server), server.backend("network")
    with restarting(server):
        backend.suspend()
        assert "unavailable: " in stock.error(FILES[0])
        wait_for(lambda: "lost touch" in server.log, "the supervisor to notice")
        with suppress(psutil.NoSuchProcess):
            backend.resume()
        # The backend's late answer is that of the first file.
        answers = np.array([first_answer(data) for data in FILES[1:]])
    assert answers == pytest.approx(expected[1:], abs=1e-5)


def test_readiness_and_the_container_health_check_fail_while_a_backend_is_dead(
    server, tiny_repository, tiny
):
    def status(url):
        return httpx.get(url, timeout=60).status_code

    def health(*arguments):
        script = tiny_repository / "admit/1/labelport_runtime/health.py"
        command = [sys.executable, "-I", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert (health(server.http_url).returncode, status(f"{server.url}/v1/ready")) == (0, 200)
    # With the supervisor held, the dead step stays dead, as in NVIDIA's image.
    with restarting(server), frozen(server.family()[0]):
        backend = server.backend("network")
        backend.kill()
        wait_for(lambda: not living([backend]), "the backend to die")
        wait_for(lambda: status(f"{server.url}/v1/ready") == 503, "readiness to fall")
        assert status(f"{server.http_url}/v2/health/ready") == 503
        assert status(f"{server.url}/v1/live") == 200
        assert "died" in health(server.http_url).stderr
        # The check of a neighbouring server leaves this one alone.
        assert health("--mend", tiny.http_url).returncode == 0
        assert living([server.triton()])
    wait_for(lambda: status(f"{server.url}/v1/ready") == 200, "readiness to return")
    assert health(server.http_url).returncode == 0


def test_while_triton_is_down_every_port_is_live_and_says_unavailable(server):
    old, logged = server.triton(), len(server.log)
    with restarting(server):
        old.kill()
        wait_for(lambda: "starting Triton again" in server.log[logged:], "the notice")
        wait_for(lambda: set(server._children("tritonserver")) - {old}, "the next Triton")
        with frozen(server.family()[0]):
            assert httpx.get(f"{server.http_url}/v2/health/live").status_code == 200
            for url in (server.url, server.http_url, server.grpc_url, server.gateway_grpc_url):
                with Client(url, retries=0) as client:
                    assert not client.is_ready()
                    with pytest.raises(Unavailable):
                        client.classify(jpeg())
    assert "Traceback" not in server.log[logged:]
