"""Move a running Triton to another model, with no request lost or mixed."""

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonclient.utils import InferenceServerException

from ..errors import CannotRun, first_line
from ..repository.manifest import read_manifest
from ..runtime import names
from .addresses import Addresses
from .command import KEY_HEADER
from .control import Line
from .fitted import Deployment
from .stage import Stage
from .staged_models import CANDIDATE
from .trial import connect, try_out
from .triton import Triton

_LONGEST_LOAD = 900.0


class Updater:
    """The supervisor sets `triton` while it serves, and holds `busy` while it restages."""

    def __init__(self, stage: Stage, addresses: Addresses, say: Callable[[str], None]) -> None:
        self._stage, self._addresses, self._say = stage, addresses, say
        self._key = {f"triton-grpc-protocol-{KEY_HEADER}": stage.key}
        self._numbers = itertools.count(stage.version + 1)
        self.busy = threading.Lock()
        self.triton: Triton | None = None

    def converse(self, line: Line) -> None:
        """`load` a repository beside the one that serves; then `switch` to it, or hang up."""
        if not (source := line.hear().get("load")):
            return None
        with self.busy, closing(connect(self._addresses)) as admin:
            if (triton := self.triton) is None:
                return line.tell(
                    error="the server is starting or stopping; try again once it is ready"
                )
            old, new = self._stage.version, next(self._numbers)
            outcome: dict[str, Any] = {}
            try:
                deployment = self._fit(Path(source))
                self._load_beside(admin, old, new, deployment)
                line.tell(done=True)
                if line.hear().get("switch"):
                    self._switch(admin, new)
                    self._stage.version, self._stage.deployment = new, deployment
                    self._say(f"Switched to {deployment.spec.recipe.model!r}.")
                    outcome = {"done": True}
            except (CannotRun, InferenceServerException, OSError) as error:
                outcome = {"error": first_line(error)}
            self._keep_only(admin, self._stage.version, new if self._stage.version == old else old)
            triton.note_backends()
            return line.tell(**outcome)

    def _fit(self, source: Path) -> Deployment:
        """The new model, with the limits and the layout of this run."""
        current, built = self._stage.deployment, read_manifest(source)
        if built is None or built.damaged_file(source):
            raise CannotRun(f"{source} is not a whole repository")
        if built.spec.on_gpu != current.spec.on_gpu:
            raise CannotRun("the new model is for another device, which takes a restart")
        spec = built.spec.model_copy(update={"limits": current.spec.limits})
        return replace(current, repository=source, spec=spec)

    def _load_beside(self, admin: Any, old: int, new: int, deployment: Deployment) -> None:
        staged = self._stage.staged
        staged.add(new, deployment)
        for step in staged.write_steps([old, new]):
            self._load(admin, step)
        staged.write_public(CANDIDATE, new)
        self._load(admin, CANDIDATE)
        try_out(admin, CANDIDATE, deployment)

    def _switch(self, admin: Any, version: int) -> None:
        """Triton swaps a model in one step, and lets the old one finish its requests."""
        for model in names.PUBLIC_MODELS:
            self._stage.staged.write_public(model, version)
            self._load(admin, model)

    def _keep_only(self, admin: Any, kept: int, dropped: int) -> None:
        # If Triton has died, the supervisor stages the kept version afresh.
        with suppress(InferenceServerException, OSError):
            admin.unload_model(CANDIDATE, headers=self._key, client_timeout=_LONGEST_LOAD)
            if not all(admin.is_model_ready(each, str(kept)) for each in names.PUBLIC_MODELS):
                self._switch(admin, kept)
            self._wait_for_unloading(admin)
            for step in self._stage.staged.write_steps([kept]):
                self._load(admin, step)
            self._wait_for_unloading(admin)
        self._stage.staged.forget(dropped)

    def _load(self, admin: Any, model: str) -> None:
        admin.load_model(model, headers=self._key, client_timeout=_LONGEST_LOAD)

    def _wait_for_unloading(self, admin: Any) -> None:
        give_up = time.monotonic() + _LONGEST_LOAD
        while time.monotonic() < give_up:
            index = admin.get_model_repository_index(headers=self._key, client_timeout=60)
            if all(model.state != "UNLOADING" for model in index.models):
                return
            time.sleep(0.1)
