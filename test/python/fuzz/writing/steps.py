"""The kinds of step, each of which appends to a scope."""

import ast
import re

from fuzz.arrays import as_numpy
from fuzz.oracle.hooks import Undetermined
from fuzz.writing import blocks, transforms
from fuzz.writing.scope import ATTEMPTS, WRITING

_INNER_STEPS = ("elementwise", "view", "write") * 3 + (
    "reduction",
    "rearranging",
    "product",
    "echo",
)
_INNER_DERIVATIVE_STEPS = ("elementwise", "view", "smooth") * 2 + ("write", "kink", "reduction")
_DEEPEST = 3

# Each group's members are easily taken for each other.
_LOOK_ALIKES = [
    *(("0", "0.0", "-0.0", "False"), ("1", "1.0", "True", "-1"), ("2", "2.0", "3"), ("0", "1")),
    *(("<", "<=", ">"), ("==", "!="), ("+", "-"), ("/", "//"), ("max", "min"), ("any", "all")),
    *(("maximum", "minimum", "fmax"), ("argmax", "argmin"), ("tril", "triu"), ("sum", "prod")),
    *(("int32", "uint32", "float32"), ("int8", "uint8", "bool"), ("float16", "float64", "int64")),
    *(("a", "b", "c"), ("left", "right"), ("amax", "amin"), ("floor", "trunc"), ("p", "s")),
]
_TOKEN = re.compile(r"(?<![\w.])-?\d[\d.]*(?![\w.])|[A-Za-z_]\w*|(?<= )[<>=!/+-]+(?= )")


def take_step(scope, kind, random):
    """Does nothing if no attempt gives statements that run, with a result that is certain."""
    for _ in range(2 if kind in _COMPOUND else ATTEMPTS):
        lines, names, values = len(scope.lines), list(scope.names), dict(scope.values)
        try:
            if kind in _COMPOUND:
                return _COMPOUND[kind](scope, random, fill)
            return _simple(scope, kind, random)
        except (Exception, Undetermined):
            scope.lines[lines:], scope.names[:] = [], names
            scope.values.update(values)
    return None


def fill(scope, random, least=1, most=3):
    """Writes the statements of a nested block."""
    kinds = _INNER_DERIVATIVE_STEPS if scope.settings.derivatives else _INNER_STEPS
    for _ in range(random.randint(least, most)):
        nests = scope.depth < _DEEPEST and random.random() < 0.15
        take_step(scope, random.choice(list(_COMPOUND) if nests else kinds), random)


def _simple(scope, kind, random):
    if kind == "kink" and scope.has_rounded:
        kind = "smooth"
    text = _echo(scope, random) if kind == "echo" else scope.draft(kind, random)
    if kind in WRITING:
        return scope.add(text)
    name = scope.define(text)
    scope.has_rounded |= kind == "smooth"
    if as_numpy(scope.values[name]).size == 0 and random.random() < 0.7:
        raise ValueError("empty arrays would spread")
    if kind == "selection":
        scope.names.remove(name)
    return None


def _echo(scope, random):
    """An earlier expression again, or nearly, which tempts the merging of equal ops."""
    earlier = [found for line in scope.lines if (found := re.fullmatch(r"(t\d+) = (.*)", line))]
    texts = [each[2] for each in earlier if each[1] in scope.names]
    text, chance = random.choice(texts), random.random()
    if chance < 0.3 or scope.settings.derivatives:
        return text
    if chance < 0.65:
        return _with_operands_swapped(texts, random)
    token, group = random.choice(
        [
            (each, group)
            for each in _TOKEN.finditer(text)
            for group in _LOOK_ALIKES
            if each[0] in group
        ]
    )
    other = random.choice([each for each in group if each != token[0]])
    if ("." in other or other == "s") and not re.search(r"[-+*/%<>=] $", text[: token.start()]):
        raise ValueError("NumPy takes a float for an axis or a count only by accident")
    return text[: token.start()] + other + text[token.end() :]


def _with_operands_swapped(texts, random):
    trees = [ast.parse(text) for text in texts]
    kinds = ast.BinOp | ast.Compare
    tree, node = random.choice([(x, y) for x in trees for y in ast.walk(x) if isinstance(y, kinds)])
    if isinstance(node, ast.BinOp):
        node.left, node.right = node.right, node.left
    else:
        node.left, node.comparators[0] = node.comparators[0], node.left
    return ast.unparse(tree)


_COMPOUND = {"branch": blocks.branch, "loop": blocks.loop, "transform": transforms.transform}
