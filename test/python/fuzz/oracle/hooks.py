"""Rewrites source so that an overseer sees each operation on arrays."""

import ast
import operator

import numpy as np

from fuzz.arrays import is_array


class Undetermined(BaseException):
    """Eager's result is not the only right one, and no bound is known for the others."""


OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitXor: "xor"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_VIEW_ATTRIBUTES = ("T", "mT", "real", "imag")
_MOST_OPERATIONS = 1200


class Overseer:
    """Runs programs. A subclass has the say on each operation, in `oversee`."""

    def __init__(self):
        self.operations = 0
        self.lines_reached = set()

    def oversee(self, name, function, args, kwargs):
        raise NotImplementedError

    def execute(self, code, namespace):
        self.operations = 0
        namespace["_overseer"] = self
        with np.errstate(all="ignore"):
            exec(code, namespace)

    def reach(self, line):
        self.lines_reached.add(line)

    def operate(self, name, *args):
        return self.apply(name, getattr(operator, f"__{name}__"), args, {})

    def update(self, name, array, key, value):
        part = self.operate(name, self.operate("getitem", array, key), value)
        self.operate("setitem", array, key, part)

    def attribute(self, value, name):
        return self.apply(name, operator.attrgetter(name), (value,), {})

    def call(self, function, /, *args, **kwargs):
        name, owner = function.__name__, getattr(function, "__self__", None)
        if is_array(owner):
            return self.apply(name, _method(name), (owner, *args), kwargs)
        if isinstance(owner, np.ufunc):
            return self.apply(f"{owner.__name__}.{name}", function, args, kwargs)
        # The program's own functions are overseen from within, and so are those for `dh`.
        if (getattr(function, "__module__", None) or "").startswith("fuzz"):
            return function(*args, **kwargs)
        return self.apply(name, function, args, kwargs)

    def apply(self, name, function, args, kwargs):
        self.operations += 1
        if self.operations > _MOST_OPERATIONS:
            raise Undetermined("it runs too long")
        # With one more reference to a large temporary, NumPy does not overwrite it with the result.
        return self.oversee(name, function, list(args), kwargs)


def _method(name):
    return lambda owner, *args, **kwargs: getattr(owner, name)(*args, **kwargs)


def instrumented(source):
    """Code for `Overseer.execute`."""
    return compile(_Rewriter().visit(ast.parse(source)), "<program>", "exec")


_PLACE = {"lineno": 1, "col_offset": 0}


def _hook(name, *args, keywords=()):
    overseer = ast.Name("_overseer", ast.Load(), **_PLACE)
    args = [x if isinstance(x, ast.AST) else ast.Constant(x, **_PLACE) for x in args]
    function = ast.Attribute(overseer, name, ast.Load(), **_PLACE)
    return ast.Call(function, args, list(keywords), **_PLACE)


class _Rewriter(ast.NodeTransformer):
    def visit(self, node):
        if not isinstance(node, ast.stmt):
            return self._hooked(node)
        return [ast.Expr(_hook("reach", node.lineno), **_PLACE), self._hooked(node)]

    def _hooked(self, node):
        match self.generic_visit(node):
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _hook("operate", OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                if not isinstance(operand, ast.Constant):
                    return _hook("operate", OPERATORS[type(op)], operand)
            case ast.Subscript(value, key, ast.Load()):
                return _hook("operate", "getitem", value, key)
            case ast.Attribute(value, name) if name in _VIEW_ATTRIBUTES:
                return _hook("attribute", value, name)
            case ast.Call(function, args, keywords):
                return _hook("call", function, *args, keywords=keywords)
            case ast.Assign([ast.Subscript(array, key)], value):
                return ast.Expr(_hook("operate", "setitem", array, key, value), **_PLACE)
            case ast.AugAssign(ast.Subscript(array, key), op, value):
                hook = _hook("update", f"i{OPERATORS[type(op)]}", array, key, value)
                return ast.Expr(hook, **_PLACE)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                old = ast.Name(name, ast.Load(), **_PLACE)
                hook = _hook("operate", f"i{OPERATORS[type(op)]}", old, value)
                return ast.Assign([target], hook, **_PLACE)
        return node
