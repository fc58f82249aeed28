"""A ResNet as an ONNX graph, arranged for the device that will run it."""

import numpy as np
import onnx

from ..errors import CannotRun
from ..runtime.names import PIXELS
from .graph import Graph
from .resnet import Conv, ResNet

_POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}


def resnet_graph(network: ResNet, *, size: int, on_gpu: bool) -> onnx.ModelProto:
    graph = Graph(on_gpu=on_gpu)
    if on_gpu:
        # ReLU is a kernel of its own there, and after pooling it has a quarter of the work.
        x = graph.add("Relu", graph.add("MaxPool", _gpu_stem(graph, network.stem, size), **_POOL))
    else:
        x = graph.add("MaxPool", graph.add("Relu", _conv(graph, PIXELS, network.stem)), **_POOL)
    for block in network.blocks:
        shortcut = _conv(graph, x, block.shortcut) if block.shortcut else x
        for conv in block.convs[:-1]:
            x = graph.add("Relu", _conv(graph, x, conv))
        x = graph.add("Relu", graph.add("Add", _conv(graph, x, block.convs[-1]), shortcut))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    head = graph.floats(network.head_weight), graph.floats(network.head_bias)
    logits = graph.add("Gemm", x, *head, transB=1)
    return graph.finish(logits, size=size, classes=len(network.head_bias), softmax=True)


def _conv(graph: Graph, x: str, conv: Conv, *, padded: bool = True) -> str:
    if max(np.abs(conv.weight).max(), np.abs(conv.bias).max()) > np.finfo(graph.dtype).max:
        raise CannotRun("the model's weights overflow fp16; pass --device cpu, or an ONNX export")
    kernel = conv.weight.shape[-1]
    return graph.add(
        "Conv",
        x,
        graph.floats(conv.weight),
        graph.floats(conv.bias),
        kernel_shape=[kernel] * 2,
        strides=[conv.stride] * 2,
        pads=[kernel // 2 if padded else 0] * 4,
    )


def _gpu_stem(graph: Graph, stem: Conv, size: int) -> str:
    """The 7x7 stride-2 convolution, as the equal 4x4 one over 2x2 blocks of pixels.

    Tensor cores want channels in multiples of 8. This gives them 16 instead of 3.
    """
    after = 2 + size % 2
    x = graph.padded_input((0, 0, 4, 4, 0, 1, after, after))
    x = graph.add("SpaceToDepth", x, blocksize=2)
    weight = np.pad(stem.weight, [(0, 0), (0, 1), (1, 0), (1, 0)])
    weight = weight.reshape(-1, 4, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, 16, 4, 4)
    return _conv(graph, x, Conv(weight, stem.bias, stride=1), padded=False)
