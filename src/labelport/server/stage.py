"""The private folder that one `labelport serve` runs from.

A repository may be read-only, may have been built on another machine, and may be rebuilt while
it is served. So its model files are linked or copied here, beside configs made for this machine.
"""

import os
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from ..errors import CannotRun
from ..machine import libraries
from ..repository import configs
from ..repository.folders import write_configs, write_python_model
from ..repository.tuning import Tuning
from ..runtime import names
from ..spec import Spec


@dataclass(frozen=True)
class Deployment:
    """A built repository, and how this machine will run it."""

    repository: Path
    spec: Spec
    tuning: Tuning
    fused: bool


class Stage:
    def __init__(self, folder: Path, deployment: Deployment) -> None:
        self.folder = folder
        self.deployment = deployment
        self.models = folder / "models"
        self.backends = folder / "backends"
        self.ledger = folder / "ledger"
        self._python = folder / "python"
        triton = libraries.triton_folder()
        if triton is None:
            raise CannotRun("tritonserver is not installed; run `labelport doctor`")
        self._triton = triton
        self.binary = triton / "bin" / "tritonserver"

    def fill(self) -> None:
        self._write_models()
        self._write_backends()
        self._write_python()

    def environment(self) -> dict[str, str]:
        folders = [self._triton.parent.parent / "nvidia_pytriton.libs", *libraries.cuda_folders()]
        if libpython := libraries.libpython():
            folders.append(libpython.parent)
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        settings = {
            "PATH": _before("PATH", [self._python / "bin"]),
            "LD_LIBRARY_PATH": _before("LD_LIBRARY_PATH", folders),
            # numpy would start a thread a core in every process, for work that we never give it.
            "OPENBLAS_NUM_THREADS": "1",
            # Left to itself, glibc hands the memory of each batch back, and faults it in again.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
        }
        if not self.deployment.spec.on_gpu:
            settings["CUDA_VISIBLE_DEVICES"] = ""
        return inherited | settings

    def _write_models(self) -> None:
        deployment, files = self.deployment, self.folder / "files"
        local = configs.Local(files, self.ledger, deployment.tuning)
        render = configs.local_fused if deployment.fused else configs.local_ensemble
        write_configs(self.models, render(deployment.spec, local))
        for file in (configs.PIPELINE, configs.NETWORK, configs.SAMPLE):
            _keep(deployment.repository / file, files / file)
        _keep(deployment.repository / configs.LABELS, self.models / configs.LABELS)
        code = {names.CLASSIFY: "front_model", names.FUSED: "fused_model"}
        for model, module in (code if deployment.fused else {names.ADMIT: "admit_model"}).items():
            write_python_model(self.models / model / "1", module)

    def _write_backends(self) -> None:
        write_python_model(self.backends / "dali", "dali_backend")
        write_python_model(self.backends / "onnxruntime", "onnx_backend")
        # Triton refuses symbolic links here.
        python = shutil.copytree(self._triton / "backends" / "python", self.backends / "python")
        python.chmod(0o755)
        stubs = self._triton / "python_backend_stubs" / libraries.PYTHON_VERSION
        Path(shutil.copy(stubs / "triton_python_backend_stub", python)).chmod(0o755)

    def _write_python(self) -> None:
        """Triton's processes take their packages from the first `python3` on PATH.

        This one has exactly ours, however labelport was installed.
        """
        venv.create(self._python, symlinks=True)
        site = sysconfig.get_path("purelib", "venv", {"base": str(self._python)})
        ours = (Path(entry).absolute() for entry in sys.path[1:] if entry)
        Path(site, "labelport.pth").write_text("".join(f"{entry}\n" for entry in ours))


def _before(variable: str, folders: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _keep(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)
