"""A block of statements in the making, with the values that it has so far."""

import copy
import itertools
import re
import warnings

import numpy as np
import torch

from fuzz.arrays import as_numpy, is_array, may_overlap
from fuzz.case import indented
from fuzz.oracle.eager import eager_arguments, overseen
from fuzz.oracle.hooks import Undetermined, instrumented
from fuzz.writing import vocabulary
from fuzz.writing.fields import Fields

ATTEMPTS = 6
# The sections that hold statements, not expressions.
WRITING = ("write", "sweep")
_HIGHEST_RANK = 5


class Scope:
    def __init__(self, settings, is_symbolic, arguments):
        self.settings, self.is_symbolic = settings, is_symbolic
        self.vocabulary = "derivatives" if settings.derivatives else settings.library
        self.overseer, self.values = overseen(settings)
        self.values.update(
            zip(arguments, eager_arguments(settings, arguments.values()), strict=True)
        )
        self.lines = []
        # The arrays that statements may use, oldest first.
        self.names = [name for name in arguments if name in "abc"]
        # The indices of the loops round this block.
        self.counters = []
        # Arrays that must not be written.
        self.protected = [self.values[name] for name in self.names] * settings.derivatives
        self.depth = 0
        # In a program with derivatives, whether any value may have been rounded.
        self.has_rounded = False
        # Statements at which eager raised.
        self.raising = []
        self._numbers = itertools.count(1)

    def inner(self, **values):
        """A scope for a nested block, in which these names are the newest."""
        inner = copy.copy(self)
        inner.lines, inner.raising, inner.depth = [], [], self.depth + 1
        inner.values = self.values | values
        inner.names = self.names + [name for name in values if is_array(values[name])]
        return inner

    def new_name(self, stem="t"):
        return f"{stem}{next(self._numbers)}"

    def operand(self, random, names=None):
        """Recent arrays are likelier, which makes chains."""
        names = self.names if names is None else names
        return random.choice(names + names[-3:] + names[-1:] * 2)

    def writable(self):
        def may_write(value):
            if not isinstance(value, np.ndarray | torch.Tensor):
                return False
            if self.settings.derivatives and not value.ndim:
                return False
            # An empty array overlaps nothing, but at other sizes it may be a protected one.
            if self.is_symbolic and self.protected and 0 in value.shape:
                return False
            is_protected = any(may_overlap(value, each) for each in self.protected)
            return as_numpy(value).flags.writeable and not is_protected

        return [name for name in self.names if may_write(self.values[name])]

    def draft(self, section, random, x=None):
        """The text of one of a section's templates. It may be wrong, or fail to be made."""
        x = x or self.operand(random, self.writable() if section in WRITING else None)
        template = random.choice(vocabulary.sections(self.vocabulary)[section])
        return vocabulary.filled(template, Fields(self, random, x))

    def expression(self, section, random, x=None):
        """A draft that can be evaluated, and its value."""
        for _ in range(ATTEMPTS):
            try:
                text = self.draft(section, random, x)
                return text, self.evaluate(text)
            except (Exception, Undetermined):
                continue
        raise ValueError(f"no {section} fits")

    def evaluate(self, expression):
        self.run(f"_ = {expression}")
        return self.values.pop("_")

    def run(self, source):
        with warnings.catch_warnings(action="ignore"), self.overseer.protecting(self.protected):
            self.overseer.execute(instrumented(source), self.values)

    def add(self, source, *defined):
        """Appends statements, unless they raise. Later ones may use the arrays `defined`."""
        try:
            self.run(source)
        except (IndexError, ValueError, OverflowError, TypeError, RuntimeError):
            self.raising.append((len(self.lines), source))
            raise
        for value in map(self.values.get, defined):
            if not is_array(value) or value.ndim > _HIGHEST_RANK:
                raise ValueError("it is not an array of a usual rank")
        self.lines.append(source)
        self.names += defined

    def define(self, expression):
        name = self.new_name()
        self.add(f"{name} = {expression}", name)
        return name

    def unread(self):
        """The arrays that this block defines and never uses."""
        text = "\n".join(self.lines)
        defined = re.findall(r"^(t\d+) = ", text, re.MULTILINE)
        return [name for name in defined if len(re.findall(rf"\b{name}\b", text)) == 1]

    def body(self, *last):
        return indented("\n".join([*self.lines, *last]) or "pass")
