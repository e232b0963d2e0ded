"""For tests that need more than Python: root, a database, a cluster or a browser."""

import os

import pytest


def lacking(reason):
    """Skips the test, except in CI, where that is a failure."""
    __tracebackhide__ = True  # so that pytest's summary points to the caller
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
