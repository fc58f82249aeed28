"""The rewrites for a GPU change which kernels run, and never the answers."""

import numpy as np
import pytest
from onnx import TensorProto, shape_inference

from labelport.repository.graph.builder import INPUT, SCORES, Graph
from labelport.repository.graph.editing import Runner, random_pixels
from labelport.repository.graph.gpu_kernels import choose_gpu_kernels
from labelport.repository.graph.precision import in_fp16_if_safe

# Equal sides, so that a shape alone does not say which axes were averaged.
PIXELS = random_pixels(3, (3, 3, 3))


def mean_over(axes, width, keepdims=1):
    graph = Graph("test")
    mean = graph.add("ReduceMean", INPUT, axes=axes, keepdims=keepdims)
    return graph.core((3, 3), {SCORES: (mean, width)})


def rewritten(core):
    expected = Runner(core)(PIXELS)[SCORES]
    choose_gpu_kernels(core)
    assert Runner(core)(PIXELS)[SCORES] == pytest.approx(expected, abs=1e-5)
    return {node.op_type: node for node in core.graph.node}


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize(("axes", "pooled"), [([2, 3], True), ([-1, -2], True), ([1, 2], False)])
def test_only_the_mean_of_each_channel_becomes_a_pool(axes, pooled, keepdims):
    assert ("ReduceMean" not in rewritten(mean_over(axes, 3, keepdims))) == pooled


def test_any_other_mean_is_taken_in_fp32():
    half = shape_inference.infer_shapes(in_fp16_if_safe(mean_over([3], 9), PIXELS)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in half.value_info}
    (mean,) = (node for node in half.node if node.op_type == "ReduceMean")
    assert half.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    assert types[mean.input[0]] == TensorProto.FLOAT


@pytest.mark.parametrize(
    ("mask", "inputs"),
    [
        (np.ones((3, 3), bool), 3),
        (np.zeros((3, 3), np.float32), 3),
        (np.tri(3, dtype=bool), 4),
        (np.eye(3, dtype=np.float32), 4),
    ],
)
def test_only_a_mask_that_changes_nothing_is_dropped(mask, inputs):
    graph = Graph("test")
    attended = graph.add("Attention", INPUT, INPUT, INPUT, graph.constant(mask))
    core = graph.core((3, 3), {SCORES: (attended, 27)})
    core.opset_import[0].version, core.ir_version = 23, 11
    assert len(rewritten(core)["Attention"].input) == inputs


def test_weights_that_the_graph_computes_are_stored_instead():
    graph = Graph("test")
    stored = graph.floats(np.arange(6).reshape(2, 3, 1, 1))
    weights = graph.add("Sub", stored, graph.add("ReduceMean", stored, axes=[1, 2, 3]))
    core = graph.core((3, 3), {SCORES: (graph.add("Conv", INPUT, weights), 18)})
    assert rewritten(core).keys().isdisjoint({"Sub", "ReduceMean"})
