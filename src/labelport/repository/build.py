"""Build a repository from a recipe."""

from pathlib import Path

from ..runtime import names
from ..spec import Limits, Recipe, Spec
from . import configs
from .folders import write_configs, write_python_model
from .manifest import Manifest
from .model import load_model
from .pipeline import serialize_pipeline
from .sample import warm_up_sample
from .swap import replacing


def build(recipe: Recipe, limits: Limits, repository: Path) -> Manifest:
    with replacing(repository) as draft:
        model = load_model(recipe)
        spec = Spec(
            recipe=recipe, weights=model.weights, preprocessing=model.preprocessing, limits=limits
        )
        graph = model.graph
        if recipe.calibration:
            from .quantize import quantize

            graph, agreement = quantize(graph, spec, Path(recipe.calibration))
            weights = spec.weights.model_copy(update={"int8_agreement": agreement})
            spec = spec.model_copy(update={"weights": weights})
        files = {
            configs.PIPELINE: serialize_pipeline(spec),
            configs.NETWORK: graph.SerializeToString(),
            configs.SAMPLE: warm_up_sample(),
            configs.LABELS: "".join(f"{label}\n" for label in model.labels).encode(
                errors="replace"
            ),
        }
        write_configs(draft, configs.native_ensemble(spec))
        write_python_model(draft / names.ADMIT / "1", "admit_model")
        for path, content in files.items():
            (draft / path).parent.mkdir(exist_ok=True)
            (draft / path).write_bytes(content)
        manifest = Manifest.of(spec, draft, list(files))
        manifest.write(draft)
    return manifest
