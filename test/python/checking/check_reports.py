"""Reads what DOWNHAUL_CHECK reports."""

import inspect

import pytest

import downhaul as dh


def report(function, *args, **kwargs):
    with pytest.raises(dh.Error, match="compiled code differs from the original") as caught:
        function(*args, **kwargs)
    return str(caught.value)


def line_of(function, text):
    """As a report shows it."""
    lines, first = inspect.getsourcelines(function)
    index = next(index for index, line in enumerate(lines) if text in line)
    return f".py:{first + index} in {function.__name__}\n    {lines[index].strip()}"
