"""Random structured Python, compared with itself run plainly: `structured_programs.py FIRST END`.

All values are small integers, so that no rounding can send the two down different branches.
"""

import copy
import random
import sys
from types import SimpleNamespace

import numpy as np

import downhaul as dh

SIZE = 20
ARRAYS = ("a", "b", "c")
NUMBERS = ("s", "t", "k", "box.v", "row[0]", "row[1]", "table['v']")

PRELUDE = """
def bump(p, amount):
    p[1:] += amount
    p %= 13
    return p

def pick(p, limit):
    for at in range(len(p)):
        if p[at] > limit:
            return at
    return -1

def program(a, b, n, box):
    c = a + b
    s, t, k, i, j, row = 0, a[0], 1, 0, 0, [0, 1]
    table, calls = {"v": 3}, 0

    def called():
        nonlocal calls
        calls += 1
        return calls % 5

"""
RESULT = "return a + 0, b + 0, c + 0, s, t, k, i, j, row[0], row[1], table['v'], calls"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.budget = self.random.randint(4, 14)
        self.counters = 0

    def choose(self, *options):
        """Each is a template, whose fields are drawn afresh."""
        text = self.random.choice(options)
        for field in ("array", "name", "small", "number", "condition"):
            while f"<{field}>" in text:
                text = text.replace(f"<{field}>", getattr(self, field)(), 1)
        return text

    def array(self):
        return self.random.choice(ARRAYS)

    def name(self):
        return self.random.choice(NUMBERS)

    def small(self):
        return str(self.random.randint(1, 9))

    def number(self):
        if self.random.random() < 0.7:
            return self.choose(
                "<name>", "i", "j", "<small>", "<array>[i]", "<array>[j]", "<array>[3]"
            )
        return self.choose(
            "(<number> + <number>) % 11",
            "(<number> * <small> - <number>) % 7",
            "(<number> if <condition> else <number>)",
            "min(<number>, <number>)",
            "max(<number>, <number>, 2)",
            "(<number> or <number>)",
            "(<number> and <number>)",
            "<array>[(<number>) % 20]",
            "<array>[:i].sum() % 9",
            "<array>[j : j + 3].sum() % 9",
            "abs(int(<number>) - 5)",
            "pick(<array>, <small>)",
            "called()",
            "sum([x % 2 if x > 3 else 1 for x in <array>[:2]])",
        )

    def condition(self):
        if self.random.random() < 0.65:
            return self.choose(
                "<number> > <small>", "<number> % 2", "<number> == <number>", "i % 3 == 0"
            )
        return self.choose(
            "(<condition> and <condition>)",
            "(<condition> or <condition>)",
            "(not <condition>)",
            "1 < <number> <= 8",
            "(j + 5 < 20 and <array>[j + 5] > 4)",
        )

    def simple(self):
        return self.choose(
            *["<name> = <number>", "<name> = (<name> + <number>) % 17"] * 2,
            "<array>[i] = <number>",
            "<array>[j] += 1",
            "<array>[1:] = <array>[:-1]",
            "<array> = (<array> + <array> + <number>) % 11",
            "<array> = <array>.copy()",
            "<array> = bump(<array>, <number>)",
            self.random.choice(("a, b = b, a", "b, c = c, b", "a, b, c = b, c, a")),
            "s, t = t, s",
            "view = <array>[2:]; view[j % 18] = <number>",
            "<array> = <array>",
        )

    def block(self, depth, is_in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            self.budget -= 1
            kind = self.random.random() if self.budget > 0 and depth < 3 else 1
            if kind < 0.3:
                lines += self.branch(depth, is_in_loop)
            elif kind < 0.34:
                lines += self.suite("with np.errstate(all='ignore'):", depth, is_in_loop)
            elif kind < 0.38:
                throw = [self.choose("if <condition>:"), "    raise KeyError", self.simple()]
                lines += self.suite("try:", depth, is_in_loop, throw)
                lines += ["except KeyError:", "    k = 4", "finally:", "    j = 19 - j"]
            elif kind < 0.62:
                lines += self.loop(depth, is_in_loop)
            else:
                lines.append(self.simple())
        return lines

    def suite(self, head, depth, is_in_loop, ends=()):
        lines = [*self.block(depth + 1, is_in_loop), *ends]
        return [head, *(f"    {line}" for line in lines)]

    def branch(self, depth, is_in_loop):
        exits = ["break", "continue"] * 3 * is_in_loop + [RESULT] + [""] * 4
        exits += ["assert <number> != 10, 'ten'"]
        lines = []
        heads = ["if <condition>:", *["elif <condition>:"] * self.random.choice((0, 0, 1))]
        for head in heads + ["else:"] * self.random.randint(0, 1):
            end = self.choose(*exits)
            lines += self.suite(self.choose(head), depth, is_in_loop, [end] * bool(end))
        return lines

    def loop(self, depth, is_in_loop):
        if self.random.random() < 0.25:
            self.counters += 1
            count = f"w{self.counters}"
            head = self.choose(f"while {count} < 5 and <condition>:", f"while {count} < n:")
            first, *rest = self.suite(head, depth, True)
            lines = [f"{count} = 0", first, f"    {count} += 1", *rest]
        else:
            head = self.choose(
                *("range(18)", "range(n)", "range(2)", "range(3)", "range(19, 0, -1)", "(1, 4)"),
                *("range(1, n, 2)", "range(i)", "reversed(range(n))", "range(j, i, -2)"),
                "range(<array>[2] % 5)",
            )
            variable = self.random.choice("ij")
            head = self.choose(
                *[f"for {variable} in {head}:"] * 5,
                f"for {variable}, t in enumerate(<array>):",
                "for s, t in zip(<array>, reversed(<array>)):",
            )
            lines = self.suite(head, depth, True)
        return lines + (
            self.suite("else:", depth, is_in_loop) if self.random.random() < 0.15 else []
        )


def source_of(seed):
    writer = Writer(seed)
    lines = [*writer.loop(0, False), *writer.block(0, False), RESULT]
    return PRELUDE + "".join(f"    {line}\n" for line in lines)


def outcome(function, arguments):
    a, b, n, box = copy.deepcopy(arguments)
    try:
        return [*function(a, b, n, box), a, b, box.v]
    except AssertionError:
        return ["an AssertionError"]


def check(seed):
    source, namespace = source_of(seed), {"__name__": "generated", "np": np}
    exec(compile(source, f"<program {seed}>", "exec"), namespace)
    plain, generator = namespace["program"], np.random.default_rng(seed)
    compiled = dh.jit(plain)
    for n in (7, 12, 6):
        arguments = *generator.integers(0, 11, (2, SIZE)), n, SimpleNamespace(v=2)
        wanted, found = outcome(plain, arguments), outcome(compiled, arguments)
        for x, y in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(x, y, err_msg=source)


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        check(each)
