"""Why one request gets no answer, in the public error codes."""

from typing import Self


class Refusal(Exception):
    """Callers see the text, so it never holds a path or another library's words."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message

    def about(self, index: int, count: int) -> Self:
        """The same refusal, saying which image is meant when the request holds several."""
        if count == 1:
            return self
        return type(self)(self.code, f"image {index} (of {count}, from 0): {self.message}")


def not_an_image(message: str) -> Refusal:
    return Refusal("not_an_image", message)


def damaged(message: str) -> Refusal:
    return Refusal("damaged_image", message)


def cut_short(kind: str) -> Refusal:
    return damaged(f"the {kind} file is truncated; send the whole file")


def too_large(message: str) -> Refusal:
    return Refusal("too_large", message)


def overloaded(message: str) -> Refusal:
    return Refusal("overloaded", f"{message}; try again shortly")


def queue_is_full() -> Refusal:
    return overloaded("the server's queue is full")


def no_memory() -> Refusal:
    return overloaded("the server has no memory free for this image")


def waited_too_long() -> Refusal:
    return Refusal("timeout", "the request waited past the server's queue timeout")


def unavailable(message: str) -> Refusal:
    return Refusal("unavailable", message)
