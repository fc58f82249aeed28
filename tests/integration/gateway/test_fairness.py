"""Slow files keep to their share of the queue, and the caller who holds most is refused first."""

import http.client
import json
import os
import select
from contextlib import ExitStack, closing

import httpx2 as httpx
import pytest
from PIL import Image

from tests.support.pictures import jpeg, picture, saved
from tests.support.processes import frozen
from tests.support.servers import Server, on_cores, wait_for

QUEUE = 16
SLOW = saved(Image.new("RGB", (2000, 1500)), "WEBP")


@pytest.fixture(scope="module")
def server(tiny_repository):
    flags = (f"--max-queue={QUEUE}", "--workers=2")
    # On one core, one slow file is converted at a time.
    with Server(tiny_repository, *flags, command=on_cores(1), gateway=True) as running:
        yield running


def in_flight(server):
    text = httpx.get(f"{server.url}/metrics", timeout=60).text
    return float(text.partition("\nlabelport_in_flight ")[2].split()[0])


@pytest.fixture
def send(server):
    def send(data, address="127.0.0.1", length=None):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, 60, (address, 0))
        headers = {
            "Content-Length": str(length or len(data)),
            "X-Forwarded-For": f"10.0.0.{len(sent)}",
        }
        connection.request("POST", "/v1/classify", data, headers)
        sent.append(stack.enter_context(closing(connection)))
        return connection

    with ExitStack() as stack:
        sent = []
        yield send
    wait_for(lambda: not in_flight(server), "the queue to empty")


def answered(connections):
    return select.select([each.sock for each in connections], [], [], 0)[0]


def flood(send, data, places):
    """With Triton frozen: send more than fit, and return those that were let in."""
    connections = [send(data) for _ in range(2 * QUEUE)]
    wait_for(lambda: len(answered(connections)) >= len(connections) - places, "the refusals")
    refused = answered(connections)
    return [each for each in connections if each.sock not in refused]


def statuses(connections):
    return [each.getresponse().status for each in connections]


def test_a_flood_of_slow_files_leaves_room_for_cheap_ones_from_the_same_address(server, send):
    with frozen(server.triton()):
        slow = flood(send, SLOW, QUEUE // 2)
        cheap = [send(saved(picture(100, 75), "PNG")) for _ in range(3)] + [
            send(jpeg()) for _ in range(3)
        ]
        # It is refused by its start, though most of it never comes.
        early = send(SLOW.ljust(200_000, b"\0"), length=5_000_000).getresponse()
        assert (early.status, "slow to decode" in early.read().decode()) == (503, True)
    assert statuses(slow + cheap) == [200] * (QUEUE // 2 + 6)


def test_in_a_full_queue_the_caller_who_holds_most_is_refused_and_another_gets_in(server, send):
    with frozen(server.triton()):
        heavy = flood(send, jpeg(), QUEUE)
        modest = send(jpeg(), address="127.0.0.2")
        assert statuses([send(jpeg())]) == [503]
    assert statuses([*heavy, modest]) == [200] * (QUEUE + 1)


def test_work_whose_caller_has_gone_is_dropped_before_it_starts(server, send):
    def cancelled():
        lines = (json.loads(each) for each in server.log.splitlines() if each.startswith("{"))
        return sum(each.get("code") == "cancelled" for each in lines)

    before = cancelled()
    converted = server.statistics("admit")["inference_count"]
    # While the converters are held, one file is with them and the others wait.
    wait_for(server.converters, "a converter")
    with ExitStack() as stack:
        for converter in server.converters():
            stack.enter_context(frozen(converter))
        for connection in flood(send, SLOW, QUEUE // 2):
            connection.close()
        wait_for(lambda: cancelled() == before + QUEUE // 2, "the workers to notice")
    assert statuses([send(SLOW)]) == [200]
    assert server.statistics("admit")["inference_count"] - converted == 2


def test_the_converters_priority_counts_against_the_workers_and_triton(server):
    processes = [*server.converters(), *server.workers(), server.backend("network")]
    assert {os.getsid(each.pid) for each in processes} == {os.getsid(server.process.pid)}
