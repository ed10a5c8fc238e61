import pytest


def slow_except(values, *quick):
    """The rows of a large table. `make test` runs the `quick` ones, and `make test-all` all."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in values]
