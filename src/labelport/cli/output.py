"""Write to the terminal. Standard output is for results, and everything else goes to stderr."""

import sys
from contextlib import suppress


def say(message: str) -> None:
    # A server must go on when the terminal that started it has closed.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def plain(text: str) -> str:
    """`text` on one line, with anything that a terminal would act on spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
