"""The Python-based `dali` backend, for the steps `preprocess` and `cut`.

A step that `classify` does not go through loads DALI at its first request. Until then it costs
no start-up time and no GPU memory.
"""

from typing import Any

from . import names, settings
from .replies import or_exit


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        self._args = args
        self._step = None if settings.read(settings.DecodeSettings, args).lazy else self._open()

    def execute(self, requests: list[Any]) -> list[Any]:
        with or_exit():
            self._step = self._step or self._open()
            responses: list[Any] = self._step.execute(requests)
        return responses

    def _open(self) -> Any:
        if self._args["model_name"] == names.CUT:
            from .cut_step import Cut

            return Cut(self._args)
        from .preprocess_step import Preprocess

        return Preprocess(self._args)
