"""The error of a command that cannot run."""


class CannotRun(Exception):
    """A known obstacle. The message is one line: what is wrong, and what to do next."""


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of ours."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
