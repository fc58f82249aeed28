"""From a recipe to a network, its labels and its preprocessing."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ..choices import Activation, Device
from ..errors import CannotRun, first_line
from ..runtime.names import PROBABILITIES
from ..spec import Preprocessing, Recipe, Weights
from .graph import features
from .graph.adapter import applied_activation, with_two_classes
from .graph.builder import EMBEDDING, FEATURES, SCORES, shape_of, widths
from .graph.editing import Runner, random_pixels
from .graph.gpu_kernels import choose_gpu_kernels
from .graph.heatmap import heatmap_graph
from .graph.network import is_convolutional, network_graph
from .sample import sample_pictures
from .sources import fitted
from .sources.detect import read_source
from .sources.labels import read_labels
from .sources.metadata import pair
from .sources.source import Source

_log = logging.getLogger(__name__)

_NO_CLASSIFIER = "this model has no classifier; call embed"


@dataclass(frozen=True)
class Model:
    graph: onnx.ModelProto
    # The graph that makes heat maps.
    head: onnx.ModelProto | None
    labels: list[str]
    preprocessing: Preprocessing
    weights: Weights


def checked_source(recipe: Recipe, labels: list[str] | None) -> Source:
    """The model, compared with its library if it was exported."""
    source = read_source(recipe, labels)
    if source.reference:
        from .parity import check_parity

        check_parity(source)
    return source


def load_model(recipe: Recipe) -> Model:
    given = read_labels(Path(recipe.overrides.labels)) if recipe.overrides.labels else None
    source, on_gpu = checked_source(recipe, given), recipe.device is Device.GPU
    core, has_classifier = source.core, SCORES in widths(source.core)
    labels = _labels(recipe, source, given) if has_classifier else [_NO_CLASSIFIER]
    meaning, to_apply = _activation(recipe, source) if has_classifier else (Activation.NONE,) * 2
    is_binary = has_classifier and widths(core)[SCORES] < len(labels)
    if is_binary:
        if meaning is not Activation.SIGMOID:
            raise CannotRun(f"{recipe.model} has one raw score, so give --labels one name")
        core = with_two_classes(core, is_probability=to_apply is Activation.NONE)
        meaning, to_apply = (
            Activation.SOFTMAX,
            to_apply if to_apply is Activation.NONE else Activation.SOFTMAX,
        )
    head = add_features(core) if has_classifier else None
    if on_gpu and source.gpu_core and not is_binary:
        core = source.gpu_core()
    elif on_gpu:
        core = _for_a_gpu(core, source)
    threshold, sizes = _unfamiliar_below(recipe, source), widths(core)
    graph = network_graph(core, to_apply, threshold, on_gpu=on_gpu)
    if not source.gpu_core:
        _try_out(graph, len(labels), recipe.model)
    weights = Weights(
        architecture=source.architecture,
        revision=source.revision,
        sha256=source.sha256,
        classes=len(labels),
        activation=meaning,
        has_classifier=has_classifier,
        embedding_size=sizes.get(EMBEDDING, 0),
        features_size=sizes.get(FEATURES, 0),
        heatmap_shape=pair(shape_of(head.graph.output[0])) if head else None,
        unfamiliar_below=threshold,
        convolutional=is_convolutional(core),
    )
    return Model(graph, head, labels, source.preprocessing, weights)


def add_features(core: onnx.ModelProto) -> onnx.ModelProto | None:
    """Add the core's embedding and feature map to its outputs. Return the heat map's graph."""
    two, three = features.trace(core)
    if EMBEDDING not in widths(core):
        if embedding := features.find_embedding(core, two):
            features.add_output(core, EMBEDDING, embedding, two[embedding][0].size)
        else:
            _log.info("It has no embeddings, as its graph does not end in one linear layer.")
    found = features.find_feature_map(core, two)
    if not (found and (head := heatmap_graph(core, found, two, three))):
        _log.info("It has no heat maps, as its classifier does not read one pooled feature map.")
        return None
    features.add_output(core, FEATURES, found.tensor, found.size)
    return head


def _for_a_gpu(core: onnx.ModelProto, source: Source) -> onnx.ModelProto:
    choose_gpu_kernels(core)
    if not source.may_use_fp16:
        return core
    from .graph.precision import in_fp16_if_safe
    from .parity import preprocess

    return in_fp16_if_safe(core, preprocess(sample_pictures()[:2], source.preprocessing))


def _labels(recipe: Recipe, source: Source, given: list[str] | None) -> list[str]:
    classes, labels = widths(source.core)[SCORES], given or source.metadata.labels
    if not labels and source.may_be_activated:
        raise CannotRun(f"{recipe.model} has no class names; give --labels a file, one a line")
    if not labels:
        _log.warning("The model has no class names, so they are numbered; see --labels.")
        return [f"class_{index}" for index in range(classes)]
    if len(labels) != classes and (classes, len(labels)) != (1, 2):
        raise CannotRun(
            f"{recipe.model} has {classes} classes and {recipe.overrides.labels or 'its config'} "
            f"has {len(labels)} names; give --labels a file with one name a class"
        )
    if recipe.weights and not given:
        _log.warning(f"The class names are assumed to be those of {recipe.model}; see --labels.")
    return labels


def _activation(recipe: Recipe, source: Source) -> tuple[Activation, Activation]:
    """What the served scores mean, and what the network has to add for that."""
    has_one = widths(source.core)[SCORES] == 1
    applied = applied_activation(source.core) if source.may_be_activated else Activation.NONE
    wanted = recipe.overrides.activation or source.metadata.activation
    if applied is not Activation.NONE:
        if wanted not in (None, Activation.NONE, applied):
            raise CannotRun(
                f"the scores of {recipe.model} have been through a {applied} already, so a "
                f"{wanted} would be wrong; pass --activation {applied}, or export its logits"
            )
        _log.info(f"Its scores have been through a {applied} already, so none is added.")
        return applied, Activation.NONE
    if wanted is None:
        wanted = Activation.SIGMOID if has_one else Activation.SOFTMAX
        if source.may_be_activated:
            _log.warning(
                f"Its scores are taken for logits, so this is assumed: --activation {wanted}"
            )
    if has_one and wanted is Activation.SOFTMAX:
        raise CannotRun(f"{recipe.model} has one output, which a softmax would always make 1")
    return wanted, wanted


def _unfamiliar_below(recipe: Recipe, source: Source) -> float | None:
    share = recipe.overrides.unfamiliar_share
    if not source.familiarity:
        if share is not None:
            raise CannotRun("--unfamiliar-share is for a model that `labelport fit` wrote")
        return None
    if share is None:
        share = fitted.read_description(Path(recipe.model)).unfamiliar_share
    return round(float(np.quantile(source.familiarity, share)), 6) if share else -2.0


def _try_out(graph: onnx.ModelProto, classes: int, name: str) -> None:
    advice = "export it again, with a dynamic batch axis"
    try:
        shape = Runner(graph)(random_pixels(2, shape_of(graph.graph.input[0])))[PROBABILITIES].shape
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise CannotRun(f"{name} fails once it is built; {advice} ({first_line(error)})") from None
    if shape != (2, classes):
        raise CannotRun(f"{name} gives scores shaped {list(shape)} for two pictures; {advice}")
