"""Fit a built repository to this machine."""

from pathlib import Path

from ..choices import Layout
from ..machine.cores import usable_cores
from ..machine.gpus import find_gpus
from ..repository import tuning
from ..spec import Spec
from .fitted import Deployment


def deployment_for(repository: Path, spec: Spec, layout: Layout) -> Deployment:
    fused = spec.on_gpu if layout is Layout.AUTO else layout is Layout.FUSED
    cores = usable_cores()
    if spec.on_gpu:
        return Deployment(
            repository, spec, tuning.for_gpus(cores, find_gpus().usable, fused=fused), fused
        )
    return Deployment(repository, spec, tuning.for_cpu(cores, fused=fused), fused)
