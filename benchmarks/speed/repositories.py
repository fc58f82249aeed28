"""Build the model that a benchmark serves."""

import subprocess
import sys
from pathlib import Path

from tests.support.servers import LABELPORT


def build(folder: Path, model: str, *flags: str) -> Path:
    """A repository inside `folder`. The build's messages stay out of the benchmark's table."""
    repository = folder / "repository"
    command = [*LABELPORT, "build", f"--model={model}", f"--repository={repository}", *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return repository
