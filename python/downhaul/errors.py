"""Downhaul's exceptions."""

import builtins

import numpy as np


class Error(Exception):
    """The base of Downhaul's own exceptions."""

    __module__ = "downhaul"


class TraceError(Error):
    """The function needs, while it is traced, something that is known only when it runs."""

    __module__ = "downhaul"


class ShapeError(Error, ValueError):
    """Shapes do not fit together."""

    __module__ = "downhaul"


class UnsupportedError(Error):
    """A function, argument or dtype that Downhaul does not compile."""

    __module__ = "downhaul"


class DeviceError(Error):
    """A target's device is missing or has failed."""

    __module__ = "downhaul"


class FormatError(Error):
    """A saved file cannot be read."""

    __module__ = "downhaul"


OUR_FAULT = "This is a bug in Downhaul, not in your code."

# What compiled code can raise, by name. A front end may add its own.
ERRORS = vars(builtins) | {"DeviceError": DeviceError, "LinAlgError": np.linalg.LinAlgError}
