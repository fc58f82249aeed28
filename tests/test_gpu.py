"""What only a GPU can show. With one in the machine, the other server tests run on it too."""

import pytest

from benchmarks import carry_over
from benchmarks.stages import Stages

from .conftest import built

pytestmark = pytest.mark.gpu


def dependent_kinds(repository):
    tally = carry_over.measure(Stages(repository))
    return {kind for kind, counts in tally.items() if counts["dependent"]}


def test_with_the_cuda_decoder_no_damaged_jpeg_depends_on_earlier_images(tmp_path_factory):
    assert not dependent_kinds(built(tmp_path_factory, "--device=gpu", "--jpeg-decoder=cuda"))


def test_with_the_hardware_decoder_no_truncated_jpeg_depends_on_earlier_images(gpu_repository):
    assert not dependent_kinds(gpu_repository) & {"cut", "cut, zero-padded"}
