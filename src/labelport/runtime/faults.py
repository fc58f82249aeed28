"""Why an image that `admit` passed was not classified, as a small number."""

from collections.abc import Sequence

from .refusal import Refusal, damaged, no_memory, waited_too_long

DAMAGED, NO_MEMORY, LATE = 1, 2, 3


def refusal_for(faults: Sequence[int]) -> Refusal | None:
    """The refusal for a request whose images had these faults, 0 meaning none."""
    for index, fault in enumerate(faults):
        if fault == LATE:
            return waited_too_long()
        if fault == NO_MEMORY:
            return no_memory()
        if fault:
            return damaged("the picture data cannot be decoded").about(index, len(faults))
    return None
