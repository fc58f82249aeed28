"""Which images go to the shadow and to the capture writer, with neither of them running."""

import asyncio
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from labelport.gateway.capture.link import CaptureLink
from labelport.gateway.core.answers import Answers, Described
from labelport.gateway.core.models import Models
from labelport.gateway.core.tracker import Worker
from labelport.gateway.dispatcher.messages import Ask, Reply
from labelport.gateway.review.answer import Answer
from labelport.gateway.review.reviewer import Reviewer
from labelport.gateway.settings import CaptureSettings, GatewaySettings, ShadowSettings
from labelport.gateway.shared_state import SharedState
from labelport.gateway.telemetry.metrics import counters
from labelport.runtime import names
from labelport.runtime.images.cost import Cost
from labelport.served import Batching
from labelport_client import DamagedImage, Overloaded, Unavailable

LABELS = ["ants", "bees", "outdoor"]
SURE = [0.9, 0.1, 0]
UNSURE = [0.6, 0.4, 0]


def described(activation="softmax"):
    info = SimpleNamespace(version="v1", activation=activation, max_queue=96)
    return Described("1", info, LABELS)


def outputs(scores, **others):
    found = {names.PROBABILITIES: np.float32([scores])}
    return found | {name: np.array([value]) for name, value in others.items()}


class Rig:
    """One worker, whose shadow model gives `reply` for every image."""

    def __init__(self, monkeypatch, reply, share=1.0):
        settings = GatewaySettings(
            also=(("next", None),),
            workers=1,
            capture=CaptureSettings(""),
            shadow=ShadowSettings("next", share),
        )
        self.state = SharedState.create(settings)
        self.models = Models(Worker(settings, self.state, 0), None)
        self.captures = []
        self.group_sizes = []
        self.reply = reply
        monkeypatch.setattr(CaptureLink, "send", self.captures.append)
        for model in self.models.local:
            batching = Batching(8, (1, 1, 8), 2)
            model._served = SimpleNamespace(batching=batching, info=described().info)
        self.models.named("next").classify_for_no_caller = self.answer
        Reviewer(self.models, b"").follow({each.name: each._served for each in self.models.local})

    async def answer(self, files):
        self.group_sizes.append(len(files))
        if isinstance(self.reply, Unavailable):
            raise self.reply
        return Answers(described(), [self.reply] * len(files))

    def review(self, *results, then=lambda: None, size=1):
        async def run():
            files = [np.ones(size, np.uint8)] * len(results)
            self.models.default.after_classifying(files, Answers(described(), list(results)), "id")
            then()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        asyncio.run(run())

    def outcomes(self):
        (family,) = [each for each in counters(self.state) if "shadow" in each.name]
        return +Counter({each.labels["outcome"]: each.value for each in family.samples})


@pytest.mark.parametrize(
    ("given", "reasons"),
    [
        (outputs(SURE), []),
        (outputs(UNSURE), ["low_score"]),
        (outputs(SURE, UNFAMILIAR=[True]), ["unfamiliar"]),
        (outputs(UNSURE, ACCEPTED=[True, False, False], UNFAMILIAR=[False]), []),
        (outputs(SURE, ACCEPTED=[False, False, False]), ["not_accepted"]),
    ],
)
def test_calibration_decides_what_is_doubtful_and_otherwise_the_score_does(given, reasons):
    assert Answer(given, described()).doubts(0.8) == reasons


def test_a_model_with_several_labels_is_compared_and_filed_by_all_that_apply():
    assert Answer(outputs([0.6, 0.2, 0.9]), described("sigmoid")).labels == ("ants", "outdoor")
    assert Answer(outputs([0.1, 0.2, 0.1]), described("sigmoid")).labels == ("bees",)
    assert Answer(outputs([0.6, 0.7, 0.9]), described("none")).labels == ("outdoor",)


def test_the_shadow_gets_its_share_a_few_at_a_time_and_capture_sees_every_image(monkeypatch):
    random.seed(0)
    rig = Rig(monkeypatch, outputs(SURE), share=0.1)
    rig.review(*[outputs(UNSURE)] * 1000, DamagedImage("cut short"))
    assert 70 < rig.outcomes()["agreed"] < 130
    assert max(rig.group_sizes) == 6
    assert len(rig.captures) == 1000


def test_images_that_come_one_by_one_wait_to_go_to_the_shadow_together(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    rig = Rig(monkeypatch, outputs(SURE))
    answers = Answers(described(), [outputs(SURE)])

    async def one_by_one():
        for _ in range(3):
            rig.models.default.after_classifying([np.uint8([1])], answers, "id")
            await asyncio.sleep(0)
        assert rig.group_sizes == []
        monkeypatch.setattr("time.monotonic", lambda: 1)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(one_by_one())
    assert rig.group_sizes == [3]


@pytest.mark.parametrize(
    ("images", "size", "kept"), [(200, 1, 128), (5, 10 << 20, 3), (2, 40 << 20, 1)]
)
def test_what_waits_for_the_shadow_is_bounded(monkeypatch, images, size, kept):
    rig = Rig(monkeypatch, outputs(SURE))
    rig.review(*[outputs(SURE)] * images, size=size)
    assert rig.outcomes() == {"agreed": kept, "dropped": images - kept}


@pytest.mark.parametrize("model", ["classify", "next"])
@pytest.mark.parametrize(("cost", "images"), [(Cost.ORDINARY, 7), (Cost.HEAVY, 2)])
def test_load_on_any_model_drops_the_shadow_but_not_the_capture(monkeypatch, model, cost, images):
    monkeypatch.setattr("labelport.gateway.core.local.usable_cores", lambda: 2)
    rig = Rig(monkeypatch, outputs(SURE))
    occupancy = rig.state.models[model].occupancy
    occupancy.add(1, cost, images - 1, 0)
    rig.review(outputs(SURE))
    # The load comes while these wait.
    rig.review(outputs(SURE), outputs(UNSURE), then=lambda: occupancy.add(1, cost, 1, 0))
    rig.review(outputs(SURE))
    assert rig.outcomes() == {"agreed": 1, "dropped": 3}
    assert rig.group_sizes == [1]
    assert [each.answers["reasons"] for each in rig.captures] == [["low_score"]]


@pytest.mark.parametrize(
    ("others", "waited", "outcome"), [(1, 5, "dropped"), (1, 0.01, "agreed"), (0, 5, "agreed")]
)
def test_a_long_wait_behind_other_callers_drops_the_shadow(monkeypatch, others, waited, outcome):
    rig = Rig(monkeypatch, outputs(SURE))
    rig.state.models["classify"].occupancy.add(1, Cost.ORDINARY, others, 0)
    replied = (Answers(described(), []), Reply(0, [], True, waited, computed=5))
    rig.models.default._submit = lambda *_: asyncio.sleep(0, replied)
    asyncio.run(rig.models.default._run(Ask(names.CLASSIFY), [], 2))
    rig.review(outputs(SURE))
    assert rig.outcomes() == {outcome: 1}


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Unavailable("not running"), "failed"),
        (DamagedImage("cut short"), "failed"),
        (outputs([np.nan] * 3), "failed"),
        (Overloaded("full"), "dropped"),
    ],
)
def test_an_error_of_the_shadow_is_counted_and_is_no_change(monkeypatch, reply, outcome):
    rig = Rig(monkeypatch, reply)
    rig.review(outputs(SURE), outputs(UNSURE))
    assert rig.outcomes() == {outcome: 2}
    assert rig.state.shadow.totals(10) == (0, 0, 2, [])
    assert [each.answers["reasons"] for each in rig.captures] == [["low_score"]]


@pytest.mark.parametrize(
    ("name", "ask", "captures"),
    [
        ("classify", Ask(names.CLASSIFY), 1),
        ("classify", Ask(names.CLASSIFY, as_embedding=True), 0),
        ("next", Ask(names.CLASSIFY), 0),
    ],
)
def test_labels_on_request_and_further_models_are_not_captured(monkeypatch, name, ask, captures):
    monkeypatch.setattr("labelport.gateway.core.model._check", lambda *_: None)
    rig = Rig(monkeypatch, outputs(UNSURE), share=0)
    model = rig.models.named(name)
    model.describe = lambda: asyncio.sleep(0, described())
    model._run = lambda _, files, __: rig.answer(files)

    async def classify():
        await model.run(ask, [np.uint8([1])], SimpleNamespace(caller=1, id="id"))
        assert not rig.captures, "the caller's answer comes first"
        await asyncio.sleep(0)

    asyncio.run(classify())
    assert len(rig.captures) == captures


def test_a_server_whose_only_working_model_is_the_shadow_is_not_ready(monkeypatch):
    models = Rig(monkeypatch, outputs(SURE)).models
    models.default.is_ready = lambda: asyncio.sleep(0, False)
    models.named("next").is_ready = lambda: asyncio.sleep(0, True)
    assert not asyncio.run(models.is_ready())
