"""Write Triton's folders: one a model, with its config and its code."""

import shutil
from pathlib import Path

from .. import runtime
from . import configs

RUNTIME_PACKAGE = "labelport_runtime"


def write_configs(repository: Path, models: list[configs.Config]) -> None:
    for config in models:
        (repository / config.name / "1").mkdir(parents=True, exist_ok=True)
        (repository / config.name / "config.pbtxt").write_text(configs.text(config), "utf-8")


def write_python_model(folder: Path, module: str) -> None:
    """A `model.py` that serves one module of the runtime, and a copy of the runtime beside it."""
    copy = folder / RUNTIME_PACKAGE
    copy.mkdir(parents=True)
    for source in Path(runtime.__file__).parent.glob("*.py"):
        shutil.copyfile(source, copy / source.name)
    entry = f"from {RUNTIME_PACKAGE}.{module} import TritonPythonModel  # noqa: F401\n"
    (folder / "model.py").write_text(entry)
