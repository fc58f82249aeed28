"""Search for the highest rate that holds the bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .plan import Plan
from .summary import Run
from .verdict import Bounds

_LOWEST_RATE = 0.5
_CLOSE_ENOUGH = 1.08
# Just past capacity the queue grows too slowly to spoil a short trial's p99.
_KEEPS_UP = 0.95
_CONFIRMING_TIMES, _STEP_DOWN, _CONFIRMATIONS = 3, 0.9, 5


@dataclass(frozen=True)
class Trial:
    run: Run
    misses: list[str]


@dataclass(frozen=True)
class Search:
    """The last trial is the longer one at `capacity`, unless that is 0."""

    capacity: float
    trials: list[Trial]

    @property
    def limited_by_generator(self) -> bool:
        above = [each.run for each in self.trials if each.run.plan.rate > self.capacity]
        return bool(above) and min(above, key=lambda run: run.plan.rate).generator_saturated


def find_capacity(run: Callable[[Plan], Run], first: Plan, bounds: Bounds) -> Search:
    """Double the rate until it fails, bisect, and confirm with a longer run."""
    trials: list[Trial] = []

    def holds(rate: float, times: int = 1) -> bool:
        found = run(replace(first, rate=rate, seconds=times * first.seconds))
        misses = bounds.missed_by(found)
        asked = max(1, round(rate * found.seconds)) / found.seconds
        behind = found.achieved_rate < _KEEPS_UP * min(asked, rate) * (1 - found.error_rate)
        if behind and not misses:
            misses = [f"only {found.achieved_rate:,.1f} of {rate:,.1f} requests/s were answered"]
        trials.append(Trial(found, misses))
        return not misses

    low, high, rate = 0.0, 0.0, first.rate
    while rate >= _LOWEST_RATE and not (low and high and high / low <= _CLOSE_ENOUGH):
        low, high = (rate, high) if holds(rate) else (low, rate)
        rate = _rounded((low + high) / 2 if high else 2 * low)
    for _ in range(_CONFIRMATIONS if low else 0):
        if holds(low, _CONFIRMING_TIMES):
            return Search(low, trials)
        low = _rounded(low * _STEP_DOWN)
    return Search(0, trials)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
