"""A disk that fills up."""

import resource
from contextlib import contextmanager


@contextmanager
def files_limited_to(size):
    """The kernel refuses to write any file past `size`. Python ignores the signal it sends."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
