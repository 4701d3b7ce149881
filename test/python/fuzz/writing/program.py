"""Writes the program that a plan outlines."""

from random import Random

from fuzz.case import Case
from fuzz.oracle.eager import LIBRARIES
from fuzz.writing.recipes import recipes
from fuzz.writing.scope import Scope
from fuzz.writing.steps import take_step

_SHARE_THAT_RAISES = 0.04


def write(plan, may_raise=True):
    settings, given = plan.settings, recipes(plan)
    calls = tuple((seed, *sizes) for seed, sizes in enumerate(plan.sizes))
    names = dict(LIBRARIES)
    exec(Case(settings, calls, given).definitions(), names)
    arguments = dict(zip(given, names["arguments"](*calls[0]), strict=True))
    scope = Scope(settings, len(set(plan.sizes)) > 1, arguments)

    random = Random(repr(plan.steps))
    for kind, seed in plan.steps:
        take_step(scope, kind, Random(f"{kind} {seed}"))
    if settings.derivatives and not settings.backward:
        for _ in range(3):
            if not any("dh." in line for line in scope.lines):
                take_step(scope, "transform", random)

    # What is not returned can fuse, so most of what is read is not.
    results = {*scope.unread(), *random.choices(scope.names, k=2)}
    lines = scope.lines
    may_raise = may_raise and scope.raising and not settings.derivatives
    if may_raise and random.random() < _SHARE_THAT_RAISES:
        lines = _with_error(scope, random)
    body = "\n".join(lines)
    if settings.library == "torch":
        body = body.replace("np.", "torch.")
    calls = calls[:: random.choice((1, -1))] if scope.is_symbolic else calls
    return Case(settings, calls, given, body, tuple(sorted(results, key=lambda x: (len(x), x))))


def _with_error(scope, random):
    """Puts back a statement at which eager raised."""
    at, line = random.choice(scope.raising)
    return [*scope.lines[:at], line, *scope.lines[at:]]
