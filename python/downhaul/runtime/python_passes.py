"""Runs passes that users write in Python, and checks what they leave."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import Error
from downhaul.locating import describe_place, locate
from downhaul.runtime import compiler
from downhaul.runtime.passes import copy_of, operations
from downhaul.runtime.signature import main_function
from downhaul.tracing.builder import context

type Pass = Callable[[ir.Operation], object]
type Rule = Callable[[ir.Operation], ir.Value | Sequence[ir.Value] | None]

# The caller of compiled code relies on these attributes of the function.
_SIGNATURE = {
    "function_type": "the type",
    "arg_attrs": "the attributes of the arguments",
    "res_attrs": "the attributes of the results",
}


def run(transform: Pass, original: ir.Operation) -> ir.Operation:
    """On a copy."""
    with compiler.lock:
        module = copy_of(original).operation
        signature, names = _signature(module), {op.name for op in operations(module)}
        try:
            with context(), main_function(module).location, _removing_only_unused():
                returned = transform(module)
            if fault := _fault(returned, module, signature, names):
                raise Error(f"the pass {compiler.name_of(transform)} {fault}")
        finally:
            _end_handles_within(module)
    return module


def check_op_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f'an op is named by a string such as "dh.div", not by {name!r}')
    if not context().is_registered_operation(name):
        raise ValueError(f'there is no op {name!r}; names are like "dh.div"')


def apply_rule(name: str, rule: Rule, module: ir.Operation) -> None:
    for op in [each for each in operations(module) if each.name == name]:
        with ir.InsertionPoint(op), op.location:
            given = rule(op)
        values = (
            list(given)
            if isinstance(given, list | tuple | ir.OpResultList | ir.OpOperandList)
            else [given]
        )
        if given is None or values == list(op.results):
            continue
        is_values = all(isinstance(each, ir.Value) for each in values)
        wanted, found = _types(op.results), _types(values) if is_values else repr(given)
        if found != wanted:
            problem = f"gives {found} for a {name}, whose results are values of {wanted}"
            raise Error(f"the rule {compiler.name_of(rule)} {problem}{_line(op)}")
        for old, new in zip(op.results, values, strict=True):
            if old != new:
                old.replace_all_uses_with(new)
        op.erase()


def _fault(
    returned: object, module: ir.Operation, signature: dict[str, str], names: set[str]
) -> str | None:
    if returned is not None:
        return f"must change the module in place and give None, not a {type(returned).__name__}"
    try:
        module.verify()
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        places = (op for op in operations(module) if op.location == first.location)
        return f"leaves invalid IR: {first.message}{_line(next(places, module))}"
    if "main" not in ir.SymbolTable(module):
        return "removes the function @main"
    for name, now in _signature(module).items():
        if now != signature[name]:
            return f"changes {_SIGNATURE[name]} of @main from {signature[name]} to {now}"
    for op in operations(module):
        is_foreign = op.name not in names and not op.name.startswith(("dh.", "func."))
        if is_foreign and any(
            ir.ShapedType.isinstance(x.type) for x in (*op.operands, *op.results)
        ):
            return f"uses {op.name} on tensors, where only dh ops are compiled{_line(op)}"
    return None


def _signature(module: ir.Operation) -> dict[str, str]:
    attributes = main_function(module).attributes
    return {name: str(attributes[name]) if name in attributes else "none" for name in _SIGNATURE}


def _types(values: Sequence[ir.Value]) -> str:
    return f"({', '.join(str(each.type) for each in values)})"


def _line(op: ir.Operation) -> str:
    return describe_place(_native.operation_line(op))


def _end_handles_within(op: ir.Operation) -> None:
    """A handle that outlived its op would invalidate the next op made at that address."""
    context()._clear_live_operations_inside(op)


def _check_removal(verb: str, op: ir.Operation) -> None:
    if (name := op.operation.name) == "builtin.module":
        raise locate(Error(f"cannot {verb} the module"))
    for use in (use for result in op.results for use in result.uses):
        user = use.owner.operation.name
        raise locate(Error(f"cannot {verb} a {name} whose result a {user} uses"))


@contextmanager
def _removing_only_unused() -> Iterator[None]:
    """MLIR would free an op that is in use, and the verifier would then crash on its users."""
    base = ir.Operation.__base__
    erase, detach = base.erase, base.detach_from_parent

    def checked_erase(op: ir.Operation) -> None:
        _check_removal("erase", op)
        _end_handles_within(op)
        erase(op)

    def checked_detach(op: ir.Operation) -> ir.OpView:
        _check_removal("detach", op)
        return detach(op)

    base.erase, base.detach_from_parent = checked_erase, checked_detach
    try:
        yield
    finally:
        base.erase, base.detach_from_parent = erase, detach
