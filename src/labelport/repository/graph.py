"""Write ONNX graphs node by node, with the input and output that `network` promises."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..runtime.names import BATCH_MULTIPLE, PIXELS, PROBABILITIES

OPSET = 17
# The oldest file format that holds this opset, so that older runtimes load it.
_IR_VERSION = 8
# Each new batch size costs ONNX Runtime up to a second on a GPU, so it is shown only a few.
GPU_BATCH_MULTIPLE = 16


class Graph:
    """On a GPU the input is fp16, and the batch is padded on entry and cut back on exit."""

    def __init__(self, *, on_gpu: bool, opset: int = OPSET) -> None:
        self.on_gpu = on_gpu
        self.dtype = np.float16 if on_gpu else np.float32
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._opset = opset
        self._batch: str | None = None

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"labelport.{len(self.nodes)}.{operator}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def floats(self, values: np.ndarray[Any, Any]) -> str:
        return self._constant(values.astype(self.dtype))

    def integers(self, *values: int, name: str | None = None) -> str:
        return self._constant(np.array(values, np.int64), name)

    def padded_input(self, pads: tuple[int, ...] = (0,) * 8) -> str:
        """The input for a GPU: its batch is rounded up, in the same pass that adds `pads`."""
        self._batch = self.add("Gather", self.add("Shape", PIXELS), self.integers(0))
        multiple = self.integers(GPU_BATCH_MULTIPLE, name=BATCH_MULTIPLE)
        missing = self.add("Mod", self.add("Neg", self._batch), multiple)
        batch_pads = self.add("Mul", missing, self.integers(0, 0, 0, 0, 1, 0, 0, 0))
        return self.add("Pad", PIXELS, self.add("Add", batch_pads, self.integers(*pads)))

    def finish(self, scores: str, *, size: int, classes: int, softmax: bool) -> onnx.ModelProto:
        if self._batch:
            scores = self.add("Slice", scores, self.integers(0), self._batch, self.integers(0))
        scores = self.add("Cast", scores, to=TensorProto.FLOAT)
        self.add("Softmax", scores, axis=1) if softmax else self.add("Identity", scores)
        self.nodes[-1].output[0] = PROBABILITIES
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            self.nodes,
            "labelport",
            [helper.make_tensor_value_info(PIXELS, kind, ["batch", 3, size, size])],
            [helper.make_tensor_value_info(PROBABILITIES, TensorProto.FLOAT, ["batch", classes])],
            self.constants,
        )
        return helper.make_model(
            graph,
            producer_name="labelport",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", self._opset)],
        )

    def _constant(self, values: np.ndarray[Any, Any], name: str | None = None) -> str:
        name = name or f"labelport.constant.{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name
