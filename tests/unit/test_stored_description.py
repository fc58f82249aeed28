"""The description in a repository's configs is read, whichever release built it."""

import json
import tarfile

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from labelport.stored_description import read_description
from labelport_client.contract import INFO_PARAMETER
from tests.deploy.test_released_repository import ARCHIVE


def released_description():
    with tarfile.open(ARCHIVE) as archive:
        (name,) = (each for each in archive.getnames() if each.endswith("classify/config.pbtxt"))
        config = text_format.Parse(archive.extractfile(name).read(), ModelConfig())
    return config.parameters[INFO_PARAMETER].string_value


def test_a_description_with_fewer_fields_promises_nothing_that_it_does_not_say():
    info = read_description(released_description())
    assert (info.classes, info.size, info.width) == (3, 64, 64)
    assert (info.pads_jpegs, info.embedding_size, info.is_outdated) == (False, 0, True)


def test_what_is_stored_wins_over_the_defaults():
    stored = json.loads(released_description()) | {"width": 96, "pads_jpegs": True}
    info = read_description(json.dumps(stored))
    assert (info.width, info.pads_jpegs) == (96, True)


def test_only_a_hardware_decoder_with_no_padding_can_leak_pixels():
    def can_leak(hardware_decoder, pads_jpegs):
        decoder = {"hardware_decoder": hardware_decoder, "pads_jpegs": pads_jpegs}
        stored = json.loads(released_description()) | decoder
        return read_description(json.dumps(stored)).can_leak_pixels

    assert can_leak(hardware_decoder=True, pads_jpegs=False)
    assert not can_leak(hardware_decoder=True, pads_jpegs=True)
    assert not can_leak(hardware_decoder=False, pads_jpegs=False)
