"""A built repository, and how this machine will run it."""

from dataclasses import dataclass
from pathlib import Path

from ..repository.tuning import Tuning
from ..spec import Spec


@dataclass(frozen=True)
class Deployment:
    repository: Path
    spec: Spec
    tuning: Tuning
    fused: bool
