"""The process that loads a model with its own library, runs it on samples, and exports it."""

import hashlib
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image

from ...choices import Device
from ...errors import CannotRun, first_line
from ...machine.process_pool import parent_connection, receive_or_exit
from ...runtime.images.crop import crop
from ...runtime.images.readers.appearance import Decoded
from ...spec import Preprocessing, Recipe
from ..sample import sample_pictures
from ..sources.hub import ModelFiles
from ..sources.metadata import preprocessing
from ..sources.source import Reference, Source
from .libraries import Original, load_original

# The second has an operator for attention, which is a third faster on a GPU than its parts.
_OPSET, _OPSET_WITH_ATTENTION = 18, 23
# An ONNX file is one protobuf message.
_MOST_BYTES = (2 << 30) - (64 << 20)


class _WithEmbedding(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, original: Original) -> None:
        super().__init__()
        self.model, self._forward = original.model, original.forward

    def forward(self, pixels: Any) -> Any:
        return self._forward(self.model, pixels)


def export(recipe: Recipe, files: ModelFiles | None, path: Path) -> Source:
    original = load_original(recipe, files)
    steps = preprocessing(original.metadata, recipe.overrides, quiet=True)
    module, samples = _WithEmbedding(original).float().eval(), sample_pictures()
    if sum(each.nbytes for each in module.state_dict().values()) > _MOST_BYTES:
        raise CannotRun(f"{recipe.model} has about 2 GiB of weights or more, which is the limit")
    images = [Image.open(io.BytesIO(each)) for each in samples]
    if recipe.overrides.changes_preprocessing or not original.transform:
        pixels = torch.stack([_preprocessed(each, steps) for each in images])
    else:
        mode = "L" if steps.channels == "gray" else "RGB"
        tensors = [original.transform(each.convert(mode)) for each in images]
        if any(each.shape[1:] != steps.shape for each in tensors):
            raise CannotRun(f"{recipe.model} takes pictures of any shape; choose --input-size")
        pixels = torch.stack(tensors)
    with torch.no_grad():
        try:
            outputs = {name: each.numpy() for name, each in module(pixels).items()}
        except (AssertionError, RuntimeError, ValueError) as error:
            reason = f"{steps.shape[0]},{steps.shape[1]}; check --input-size ({first_line(error)})"
            raise CannotRun(f"{recipe.model} fails on pictures of {reason}") from None
        _write_onnx(module, pixels[:2], list(outputs), recipe.device is Device.GPU, path)
    checksum = hashlib.sha256(original.settings.encode())
    for name, tensor in sorted(module.state_dict().items()):
        checksum.update(name.encode() + tensor.numpy().tobytes())
    rgb = pixels.flip(1) if steps.channels == "bgr" else pixels.expand(-1, 3, -1, -1)
    return Source(
        *(onnx.ModelProto(), original.metadata, steps),
        *(original.architecture, checksum.hexdigest(), files.revision if files else None),
        may_use_fp16=True,
        reference=Reference(original.library, samples, rgb.contiguous().numpy(), outputs),
    )


def _preprocessed(image: Image.Image, steps: Preprocessing) -> Any:
    """With Pillow, for preprocessing that flags have changed from the library's."""
    cut = crop(Decoded(image), steps.geometry)
    values = np.asarray(cut.convert("L").convert("RGB") if steps.channels == "gray" else cut)
    tensor = torch.tensor((values / 255 - steps.mean) / steps.std, dtype=torch.float32)
    order = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "gray": [0]}[steps.channels]
    return tensor.permute(2, 0, 1)[order]


def _write_onnx(module: Any, pixels: Any, names: list[str], on_gpu: bool, path: Path) -> None:
    batch = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(module, (pixels,), dynamic_shapes=batch, strict=False)
    _pool_by_mean(program.graph)
    operators = {node.target for node in program.graph.nodes}
    attends = any("scaled_dot_product" in str(each) for each in operators)
    opset = _OPSET_WITH_ATTENTION if attends and on_gpu else _OPSET
    if opset == _OPSET and torch.ops.aten.gelu.default in operators:
        program = program.run_decompositions({torch.ops.aten.gelu.default: _gelu})
    exported = torch.onnx.export(program, output_names=names, opset_version=opset, verbose=False)
    model = exported.model_proto
    # Each node carries the Python stack that made it, with this machine's paths.
    for node in model.graph.node:
        del node.metadata_props[:]
    onnx.save(model, path)


def _gelu(x: Any, *, approximate: str = "none") -> Any:
    """In the order that ONNX Runtime fuses into one kernel, which the exporter's own is not."""
    if approximate != "none":
        return NotImplemented
    return x * (torch.erf(x / math.sqrt(2)) + 1) * 0.5


def _pool_by_mean(graph: Any) -> None:
    """On channels-last values, as in ConvNeXt, a global pool would be exported with a lookup."""
    for node in graph.nodes:
        if node.target is torch.ops.aten.adaptive_avg_pool2d.default and node.args[1] == [1, 1]:
            node.target, node.args = torch.ops.aten.mean.dim, (node.args[0], [-2, -1], True)


def main() -> None:
    recipe, files, path = receive_or_exit(parent := parent_connection()).get()
    try:
        parent.send(export(recipe, files, path))
    except CannotRun as error:
        parent.send(error)
    except Exception as error:  # The libraries raise errors of every class.
        advice = "export it to ONNX yourself and give that file to --model"
        reason = first_line(error.__cause__ or error)
        parent.send(CannotRun(f"{recipe.model} cannot be exported; {advice} ({reason})"))


if __name__ == "__main__":
    main()
