"""The examples on the manual's NumPy page."""

import doctest
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "numpy.md"


def test_examples():
    result = doctest.testfile(str(PAGE), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert result.attempted > 10
    assert not result.failed
