"""The limit on open files."""

import resource


def allow_the_most() -> None:
    """Each connection is a file, and the usual limit is 1024. Child processes inherit this."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
