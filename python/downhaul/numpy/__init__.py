"""The NumPy front end. Importing a module of it registers the functions that it implements."""

from downhaul.numpy import (  # noqa: F401
    creation,
    diagonals,
    elementwise,
    indexing,
    joining,
    operators,
    products,
    reductions,
    shapes,
)
