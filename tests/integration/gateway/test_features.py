"""A real ResNet's embeddings and heat maps."""

import io
import queue

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
from openapi_spec_validator import OpenAPIV31SpecValidator
from PIL import Image

from labelport_client import Client, NotAnImage
from tests.support.pictures import hottest_quarter, jpeg, montage, picture, saved
from tests.support.processes import frozen
from tests.support.repositories import SMALL_MODEL
from tests.support.servers import wait_for
from tests.support.triton_client import Stock, image, tensor

FILES = [jpeg(1), saved(picture(seed=2), "PNG")]
ANIMALS = {0: "n01440764_tench", 105: "n01882714_koala", 130: "n02007558_flamingo"}
ANIMALS[340] = "n02391049_zebra"


@pytest.fixture(scope="module")
def pooled_by_timm():
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{SMALL_MODEL}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        found = model(torch.stack([transform(Image.open(io.BytesIO(each))) for each in FILES]))
    return unit(found.numpy())


def unit(rows):
    return np.array(rows) / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_embeddings_are_the_librarys_pooled_features(server, pooled_by_timm):
    for url in (server.http_url, server.grpc_url):
        with Client(url) as client:
            found = unit([client.embed(each) for each in FILES])
        assert (found * pooled_by_timm).sum(axis=1).min() > 0.999


def test_every_port_gives_the_same_embedding_and_the_same_errors(ensemble, url):
    with http.InferenceServerClient(f"127.0.0.1:{ensemble.http_port}") as stock:
        expected = stock.infer("embed", image(http)).as_numpy("EMBEDDING")[0]
    with Client(url) as client:
        found = client.embed(jpeg())
        assert found.model_version == client.model_info().version
        for call in (client.embed, client.explain):
            with pytest.raises(NotAnImage):
                call(b"some text")
    assert found == pytest.approx(expected, abs=0.02)


def test_embeddings_and_heat_maps_share_batches_whatever_the_format(ensemble):
    stock = Stock(ensemble)
    index = tensor(grpc, "INDEX", np.array([[-1]], np.int32))
    # Each instance may get a lone image, with one more on its way. The rest make two batches.
    most_batches = len(ensemble.backends("preprocess") + ensemble.backends("network")) + 3
    for model, more in (("embed", []), ("explain", [index])):
        before = ensemble.statistics(model)
        answers = queue.SimpleQueue()
        converted = ensemble.statistics("admit")["inference_count"] + 8
        with frozen(ensemble.triton()):
            for data in FILES * 8:
                inputs = image(grpc, [data]) + more
                stock.client.async_infer(model, inputs, lambda result, error: answers.put(error))  # noqa: B023
            wait_for(lambda: ensemble.statistics("admit")["inference_count"] == converted, "PNGs")  # noqa: B023
        assert [answers.get(timeout=60) for _ in range(16)] == [None] * 16
        after = ensemble.statistics(model)
        assert after["inference_count"] - before["inference_count"] == 16
        assert after["execution_count"] - before["execution_count"] <= most_batches


def test_in_a_montage_the_heat_lies_on_the_photo_that_was_asked_for(server, photos):
    data = saved(montage([photos / f"{name}.JPEG" for name in ANIMALS.values()]))
    with Client(server.http_url) as client:
        found = [client.explain(data, index) for index in ANIMALS]
        assert client.explain(data).index == client.classify(data)[0].index
    assert [hottest_quarter(each.heatmap) for each in found] == [0, 1, 2, 3]


def test_the_openapi_document_is_valid_and_405_says_what_is_allowed(web):
    assert not list(OpenAPIV31SpecValidator(web.get("/openapi.json").json()).iter_errors())
    for path in ("/v1/classify", "/v1/embed", "/predict", "/v2/models/classify/infer"):
        reply = web.delete(path)
        assert (reply.status_code, "POST" in reply.headers["Allow"]) == (405, True)
