#!/usr/bin/env python3
"""Build the model repository. This is `labelport build`; see --help."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    if find_spec("labelport") is None:
        environment = Path(__file__).absolute().parent / ".venv"
        python = environment / "bin" / "python"
        if python.exists() and Path(sys.prefix) != environment:
            os.execv(python, [str(python), *sys.argv])
        print("labelport is not installed; run `make install` first", file=sys.stderr)
        sys.exit(2)

    from labelport.cli.main import build_main

    build_main()
