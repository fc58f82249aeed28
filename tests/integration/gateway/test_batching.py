"""The gateway's one queue, its batches, and what happens when one of its processes dies."""

import itertools
import os
import re
import signal
import socket
import stat
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx2 as httpx
import numpy as np
import psutil
import pytest

from labelport_client import Client, LabelportError
from tests.support.pictures import jpeg, picture, saved
from tests.support.processes import frozen
from tests.support.queues import all_places_are_free, metric
from tests.support.servers import Server, on_cores, wait_for
from tests.support.triton_client import Stock

QUEUE = 12
PNG = saved(picture(), "PNG")


@pytest.fixture(scope="module")
def small(tiny_repository):
    flags = (f"--max-queue={QUEUE}", "--workers=2")
    # Each core gets a converter, and the queue must have room for a file in each of them.
    with Server(tiny_repository, *flags, command=on_cores(2), gateway=True) as running:
        yield running
        assert "Traceback" not in running.log


def code(url, data=None):
    with Client(url, retries=0) as client:
        try:
            return client.classify(data or jpeg()) and "ok"
        except LabelportError as error:
            return error.code


def arenas(server):
    return set(server.private_folder().glob("arena-*"))


def test_one_limit_counts_the_images_of_every_port_and_refuses_before_the_body(small):
    stock = Stock(small)
    with frozen(small.triton()):
        held = stock.start(*[jpeg()] * QUEUE)

        def refused_unread(port):
            with socket.create_connection(("127.0.0.1", port), timeout=0.5) as connection:
                connection.sendall(
                    b"POST /v2/models/classify/infer HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"
                )
                try:
                    return b" 503 " in connection.recv(999)
                except TimeoutError:
                    return False

        wait_for(lambda: refused_unread(small.http_port), "the queue to fill")
        assert refused_unread(small.port)
        assert "overloaded: " in stock.error(jpeg())
        assert httpx.post(f"{small.url}/v1/classify", content=jpeg()).status_code == 503
    assert held.result().as_numpy("PROBABILITIES").shape == (QUEUE, 3)
    assert all_places_are_free(small, QUEUE)


def test_stalled_uploads_take_none_of_the_queue(small):
    with ExitStack() as stack:
        for _ in range(QUEUE):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", small.http_port)))
            stalled.sendall(
                b"POST /v2/models/classify/infer HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"
            )
        assert all_places_are_free(small, QUEUE)


@pytest.mark.parametrize("victim", ["workers", "dispatcher"])
def test_after_a_kill_the_queue_is_whole_and_no_arena_is_written_again(small, victim):
    """Triton is still to read the batches that it was sent."""
    stock = Stock(small)
    expected = stock.probabilities(jpeg(1))
    with frozen(small.triton()):
        lost = [stock.start(jpeg()) for _ in range(QUEUE + 1)]
        wait_for(lambda: any(each.done() for each in lost), "a full queue")
        before = arenas(small)
        for process in small.workers() if victim == "workers" else [small.dispatcher()]:
            process.kill()
        assert all(each.exception() for each in lost)
        wait_for(lambda: before - arenas(small), "the arena that they used to be removed")
    wait_for(lambda: code(small.grpc_url) == "ok", "the new process")
    assert Stock(small).probabilities(jpeg(1)) == pytest.approx(expected, abs=1e-5)
    wait_for(lambda: all_places_are_free(small, QUEUE), "the whole queue")
    assert "starting Triton again" not in small.log


@pytest.mark.parametrize(
    ("number", "outcome"), [(signal.SIGSEGV, "damaged_image"), (signal.SIGKILL, "unavailable")]
)
def test_a_converter_that_dies_fails_only_its_own_file(small, number, outcome):
    assert code(small.grpc_url, PNG) == "ok"
    converters = small.converters()
    with ThreadPoolExecutor() as pool:
        for converter in converters:
            converter.suspend()
        doomed = [pool.submit(code, small.grpc_url, PNG) for _ in converters]
        wait_for(lambda: metric(small, "pending_request_count") == len(doomed), "the files")
        assert code(small.grpc_url) == "ok"
        for converter in converters:
            converter.send_signal(number)
            with suppress(psutil.NoSuchProcess):
                converter.resume()
        assert {each.result() for each in doomed} == {outcome}
    assert code(small.grpc_url, PNG) == "ok"
    assert "starting Triton again" not in small.log


def test_every_answer_is_the_callers_own_under_hang_ups_and_kills(small):
    files = [jpeg(seed) for seed in range(4)]
    files += [saved(picture(seed=seed), kind) for seed, kind in ((4, "PNG"), (5, "WEBP"))]
    expected = [Stock(small).probabilities(each).max() for each in files]
    assert np.diff(np.sort(expected)).min() > 3e-5
    outcomes = Counter()
    over = threading.Event()

    def call(data, right):
        with Client(small.http_url, retries=0) as client:
            while not over.is_set():
                try:
                    is_right = client.classify(data)[0].score == pytest.approx(right, abs=1e-5)
                    outcomes["right" if is_right else "wrong"] += 1
                except LabelportError as error:
                    outcomes[error.code] += 1

    def hang_up():
        for data in itertools.takewhile(lambda _: not over.wait(0.01), itertools.cycle(files)):
            head = b"POST /v1/classify HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(data)
            with suppress(OSError), socket.create_connection(("127.0.0.1", small.port)) as leaving:
                leaving.sendall(2 * (head + data))

    def answers_go_on():
        enough = outcomes["right"] + 60
        wait_for(lambda: outcomes["right"] > enough, "more answers")

    with ThreadPoolExecutor(len(files) + 1) as pool:
        calls = [pool.submit(call, *each) for each in zip(files, expected, strict=True)]
        calls.append(pool.submit(hang_up))
        try:
            for victim in (
                lambda: small.converters()[0],
                small.dispatcher,
                lambda: small.workers()[0],
            ):
                answers_go_on()
                victim().kill()
            answers_go_on()
        finally:
            over.set()
    assert [each.exception() for each in calls] == [None] * len(calls)
    assert set(outcomes) <= {"right", "unavailable", "overloaded"}
    wait_for(lambda: len(small.workers()) == 2 and all_places_are_free(small, QUEUE), "the queue")


def test_the_other_workers_callers_notice_nothing(small):
    def worker_of(client):
        (idle,) = client._client._transport._session._session.connector._conns.values()
        protocol, _ = idle[0]
        own = protocol.transport.get_extra_info("sockname")
        return next(
            each for each in small.workers() if own in [c.raddr for c in each.net_connections()]
        )

    with Client(small.http_url, retries=0) as client, ThreadPoolExecutor() as pool:
        expected = client.classify(jpeg())
        (other,) = set(small.workers()) - {worker_of(client)}
        with frozen(small.triton()):
            answer = pool.submit(client.classify, jpeg())
            other.kill()
            wait_for(lambda: len(set(small.workers()) - {other}) == 2, "its replacement")
        assert answer.result() == expected


def test_the_metrics_count_callers_images_and_their_whole_wait_once(small):
    names = ("count", "request_success", "queue_duration_us")
    before = [metric(small, name, "classify") for name in names], metric(small, names[2])
    stock = Stock(small)
    with frozen(small.triton()):
        sent = time.monotonic()
        futures = [stock.start(jpeg(), jpeg(1)) for _ in range(QUEUE // 2 + 1)]
        wait_for(lambda: any(each.done() for each in futures), "a full queue")
        began = time.monotonic()
        time.sleep(0.5)
        held = time.monotonic() - began
    answered = sum(each.exception() is None for each in futures)
    taken = time.monotonic() - sent
    images, requests, waited = (
        metric(small, n, "classify") - b for n, b in zip(names, before[0], strict=True)
    )
    assert (images, requests) == (2 * answered, answered)
    assert held < waited / 1e6 / answered < taken
    assert metric(small, "queue_duration_us") - before[1] == waited


def test_many_callers_share_batches_and_each_gets_its_own_answer(server):
    stock, files = Stock(server), [jpeg(seed, 300 + 9 * seed, 240) for seed in range(8)]
    alone = [stock.probabilities(file) for file in files]
    before = server.statistics("classify")
    for index, future in enumerate([stock.start(file) for file in files * 8]):
        assert future.result().as_numpy("PROBABILITIES") == pytest.approx(
            alone[index % 8], abs=0.003
        )
    after = server.statistics("classify")
    assert after["inference_count"] - before["inference_count"] == 64
    assert after["execution_count"] - before["execution_count"] < 48


def test_large_jpegs_among_ordinary_ones_get_their_own_answers(server):
    files = [jpeg(seed, *(2000, 1500) if seed % 2 else (320, 240)) for seed in range(6)]
    stock = Stock(server)
    alone = [stock.probabilities(file) for file in files]
    for future, expected in zip([stock.start(file) for file in files * 4], alone * 4, strict=True):
        assert future.result().as_numpy("PROBABILITIES") == pytest.approx(expected, abs=0.003)


def test_no_image_library_is_loaded_in_a_worker(ensemble):
    assert code(ensemble.url) == code(ensemble.grpc_url) == "ok"
    loaded = " ".join(each.path for worker in ensemble.workers() for each in worker.memory_maps())
    assert "httptools" in loaded
    assert not re.search("PIL|pillow|heif|dali|nvimgcodec|libjpeg", loaded)


def test_only_this_user_can_reach_triton_and_the_uploads(server):
    folder = server.private_folder()
    assert (stat.S_IMODE(folder.stat().st_mode), folder.stat().st_uid) == (0o700, os.geteuid())
    assert code(server.grpc_url) == "ok"
    assert {stat.S_IMODE(each.stat().st_mode) for each in arenas(server)} == {0o600}
    connections = server.triton().net_connections("all")
    assert {each.family for each in connections} == {socket.AF_UNIX}
    # On a GPU, NVIDIA's driver opens a socket of its own in every process that uses it.
    ours = [each.laddr for each in connections if each.laddr and "@cuda-uvmfd-" not in each.laddr]
    assert {each.rpartition("/")[0] for each in ours} == {str(folder)}, ours
