"""Python's attribute protocol, carried out step by step so that each step can be recorded.

`MISSING` as the value of a store means a deletion.
"""

import copyreg
import enum
import functools
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from downhaul._native import MISSING, class_attribute
from downhaul.errors import UnsupportedError
from downhaul.tracing.capture import bodies, libraries, places
from downhaul.tracing.capture.containers import CapturedDict, CapturedNamespace, Container
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope

NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType)


def class_of(value: Any) -> type:
    """`type(value)` as eager has it."""
    kind = type(value)
    return value.__class__ if kind.__module__.startswith("downhaul.") else kind


def load(scope: Scope, owner: Any, name: str) -> Any:
    kind = type(owner)
    if issubclass(kind, ModuleType):
        return _load_from_module(scope, owner, name)
    if issubclass(kind, type):
        return _load_from_class(scope, owner, name)
    if kind is super:
        return _load_from_super(scope, owner, name)
    if issubclass(kind, enum.Enum) and (name == "value" or name in vars(owner)):
        return _load_from_fixture(scope, owner, name, f"{kind.__name__}.{owner._name_}")
    if issubclass(kind, enum.Enum) and _is_plain_value(class_attribute(kind, name)):
        return find_in_class(scope, kind, name)
    if name == "__dict__" and kind.__dictoffset__ and scope.source_of(owner) is None:
        scope.dict_owners[id(_variables(scope, owner))] = owner
    if not _is_followed(scope, owner):
        return scope.holders.stand_in(scope.front_end.attribute(scope, owner, name))
    kind = class_of(owner)
    try:
        if type(override := class_attribute(kind, "__getattribute__")) is FunctionType:
            return override(owner, name)
        return load_plainly(scope, owner, name)
    except AttributeError:
        fallback = find_in_class(scope, kind, "__getattr__")
        if fallback is MISSING:
            raise
    return scope.call(fallback, owner, name)


def load_plainly(scope: Scope, owner: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    if not _is_followed(scope, owner):
        return object.__getattribute__(owner, name)
    kind = class_of(owner)
    if name == "__class__":
        return kind
    if name == "__dict__" and kind.__dictoffset__:
        return _variables(scope, owner)
    found = find_in_class(scope, kind, name)
    if kind.__dictoffset__ and not _is_data_descriptor(found):
        value = _variables(scope, owner).get(name, MISSING)
        if value is not MISSING:
            return value
    if found is MISSING:
        raise _absent(owner, name)
    return _bind(scope, found, owner, name)


def store(scope: Scope, owner: Any, name: str, value: Any) -> None:
    kind = type(owner)
    if issubclass(kind, ModuleType) and not libraries.has_constant_attributes(owner):
        _store_variable(scope.module_namespace(vars(owner)), owner, name, value)
    elif issubclass(kind, type) and libraries.is_user_class(owner):
        _defer_store(scope, owner, name, value, type)
    elif _is_followed(scope, owner):
        hook, operands = ("__delattr__", ()) if value is MISSING else ("__setattr__", (value,))
        scope.call(class_attribute(class_of(owner), hook), owner, name, *operands)
    elif _is_idle_store(scope, owner, name, value):
        pass
    elif scope.is_constant(owner):
        raise UnsupportedError(f"cannot trace a change to the attribute `{name}` of {owner!r}")
    elif value is MISSING:
        delattr(owner, name)
    else:
        scope.front_end.set_attribute(scope, owner, name, value)


def store_plainly(scope: Scope, owner: Any, name: str, value: Any = MISSING) -> None:
    """`object.__setattr__` and `object.__delattr__`."""
    is_computed = type(class_attribute(class_of(owner), name)) is property
    if not is_computed and _is_idle_store(scope, owner, name, value):
        return None
    if (source := scope.source_of(owner)) is None:
        if value is MISSING:
            return object.__delattr__(owner, name)
        return object.__setattr__(owner, name, value)
    kind = class_of(owner)
    found = find_in_class(scope, kind, name)
    if type(found) is MemberDescriptorType:
        _defer_store(scope, owner, name, value, object)
    elif type(found) is GetSetDescriptorType:
        raise UnsupportedError(f"cannot trace a change to {source.name}.{name}")
    elif _is_data_descriptor(found):
        found.__delete__(owner) if value is MISSING else found.__set__(owner, value)
    elif kind.__dictoffset__:
        _store_variable(_variables(scope, owner), owner, name, value)
    else:
        raise _absent(owner, name)


def reduce_plainly(scope: Scope, owner: Any, protocol: int) -> Any:
    """`object.__reduce_ex__`, through which `copy` reads an object."""
    kind = class_of(owner)
    if scope.source_of(owner) is None:
        return object.__reduce_ex__(owner, protocol)
    if class_attribute(kind, "__reduce__") is not object.__reduce__:
        if kind is SimpleNamespace:
            return kind, (), dict(_variables(scope, owner))
        return load(scope, owner, "__reduce__")()
    if class_attribute(kind, "__getstate__") is not object.__getstate__:
        state = load(scope, owner, "__getstate__")()
    else:
        state = dict(_variables(scope, owner)) if kind.__dictoffset__ else None
        slots = {name: _load_slot(scope, owner, name) for name in slot_names(kind)}
        if slots:
            state = state, {name: value for name, value in slots.items() if value is not MISSING}
    items = iter(owner) if isinstance(owner, list) else None
    pairs = iter(owner.items()) if isinstance(owner, dict) else None
    arguments = tuple(owner) if isinstance(owner, tuple) else ()
    return vars(copyreg)["__newobj__"], (kind, *arguments), state, items, pairs


def slot_names(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if type(value) is MemberDescriptorType
    ]


def find_in_class(scope: Scope, kind: type, name: str) -> Any:
    """The stand-in for what the class or one of its bases has under this name, or `MISSING`."""
    if scope.stores:
        for base in kind.__mro__:
            if (id(base), name) in scope.stores:
                if (value := scope.stores[id(base), name][0]) is not MISSING:
                    return value
                raise UnsupportedError(f"cannot trace a read of {base.__name__}.{name} after `del`")
            if name in vars(base):
                break
    value = class_attribute(kind, name)
    if not libraries.is_user_class(kind):
        return value
    return scope.capture(scope.guards.class_attribute(kind, name, value))


def _is_followed(scope: Scope, owner: Any) -> bool:
    """Whether the object, or its class, may hold state from outside the trace."""
    kind = type(owner)
    if issubclass(kind, Container):
        return libraries.is_user_class(owner.__class__)
    if libraries.is_user_class(kind):
        return not issubclass(kind, enum.Enum)
    return kind in (FunctionType, CapturedNamespace) and bool(scope.source_of(owner))


def _is_data_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__set__") or hasattr(type(value), "__delete__")


def _is_plain_value(value: Any) -> bool:
    return value is not MISSING and not hasattr(type(value), "__get__")


def _absent(owner: Any, name: str) -> AttributeError:
    return AttributeError(f"'{class_of(owner).__name__}' object has no attribute '{name}'")


def _variables(scope: Scope, owner: Any) -> CapturedDict | dict[str, Any]:
    source = scope.source_of(owner)
    if source is None:
        variables: dict[str, Any] = object.__getattribute__(owner, "__dict__")
        return variables
    return scope.namespace(_load_raw(scope, source, "__dict__"), f"{source.name}.")


def _load_raw(scope: Scope, source: Source, name: str) -> Source:
    """Loads an attribute without running any code of the user's."""
    kind = type(source.value)
    hooks = class_attribute(kind, "__getattribute__"), class_attribute(kind, "__getattr__")
    if type(hooks[0]) is not FunctionType and hooks[1] is MISSING:
        return scope.guards.attribute(source, name)
    operands = source, scope.guards.constant(name)
    return scope.guards.computed(f"{source.name}.{name}", raw_attribute, *operands)


def raw_attribute(owner: object, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def _load_slot(scope: Scope, owner: Any, name: str) -> Any:
    source = scope.source_of(owner)
    assert source is not None
    if (id(owner), name) in scope.stores:
        return scope.stores[id(owner), name][0]
    return scope.capture(_load_raw(scope, source, name))


def _store_variable(variables: Any, owner: Any, name: str, value: Any) -> None:
    if value is not MISSING:
        variables[name] = value
    elif variables.pop(name, MISSING) is MISSING:
        raise _absent(owner, name)


def _is_idle_store(scope: Scope, owner: Any, name: str, value: Any) -> bool:
    """Whether a body stores to an outer object what is there already. Refuses any other store that
    cannot be undone."""
    bodies.check_thawed(scope, owner)
    is_class = scope.outside is not None and issubclass(type(owner), type)
    if not is_class and not bodies.is_outside(scope, owner):
        return False
    is_object = _is_followed(scope, owner) or type(owner) is SimpleNamespace
    if scope.journal is not None and is_object and value is not MISSING:
        _note_store(scope, owner, name)
        return False
    if value is MISSING or scope.call(getattr, owner, name, MISSING) is not value:
        raise bodies.refusal(scope, f"set the attribute `{name}` of an outer object")
    return True


def _note_store(scope: Scope, owner: Any, name: str) -> None:
    """A store to a captured `__dict__`, or through a descriptor, is noted where it ends up."""
    found, source = class_attribute(class_of(owner), name), scope.source_of(owner)
    is_slot, key = type(found) is MemberDescriptorType, (id(owner), name)
    if source is None and (is_slot or not _is_data_descriptor(found)):
        bodies.note(scope, places.of_attribute(owner, name))
    elif source is not None and is_slot:
        old, was_stored = _load_slot(scope, owner, name), key in scope.stores

        def put(value: Any) -> None:
            scope.stores[key] = value, (object.__setattr__, owner, name, value)
            if value is old and not was_stored:
                del scope.stores[key]

        get = functools.partial(_load_slot, scope, owner, name)
        bodies.note(scope, places.Place(key, f"`{source.name}.{name}`", owner, get, put))


def _defer_store(scope: Scope, owner: Any, name: str, value: Any, base: Any) -> None:
    if _is_idle_store(scope, owner, name, value):
        return
    if value is MISSING:
        scope.stores[id(owner), name] = value, (_discard, base, owner, name)
    else:
        scope.stores[id(owner), name] = value, (base.__setattr__, owner, name, value)


def _discard(base: Any, owner: Any, name: str) -> None:
    # The trace may have stored it first.
    base.__setattr__(owner, name, None)
    base.__delattr__(owner, name)


def _bind(scope: Scope, found: Any, owner: Any, name: str) -> Any:
    """What a class's attribute is when it is read from an instance."""
    kind = type(found)
    is_captured = scope.source_of(owner) is not None
    if kind in (MemberDescriptorType, GetSetDescriptorType) and is_captured:
        if (value := _load_slot(scope, owner, name)) is MISSING:
            raise _absent(owner, name)
        return value
    if kind in NATIVE_METHODS and is_captured:
        return MethodType(found, owner)
    if kind is property and found.fget is not None:
        return scope.call(found.fget, owner)
    if kind is functools.cached_property:
        _variables(scope, owner)[name] = value = scope.call(found.func, owner)
        return value
    return kind.__get__(found, owner, class_of(owner)) if hasattr(kind, "__get__") else found


def _bind_to_class(found: Any, kind: type) -> Any:
    return type(found).__get__(found, None, kind) if hasattr(type(found), "__get__") else found


def _load_from_fixture(scope: Scope, owner: Any, name: str, owner_name: str) -> Any:
    """An attribute that is never rebound, though what it holds may change."""
    value = getattr(owner, name)
    if scope.is_constant(value):
        return value
    return scope.capture(scope.guards.constant(value, f"{owner_name}.{name}"))


def _load_from_module(scope: Scope, module: ModuleType, name: str) -> Any:
    if libraries.has_constant_attributes(module):
        return _load_from_fixture(scope, module, name, module.__name__)
    variables = scope.module_namespace(vars(module))
    if name == "__dict__":
        return variables
    if (value := variables.get(name, MISSING)) is not MISSING:
        return value
    if "__getattr__" in variables:
        return scope.call(variables["__getattr__"], name)
    if hasattr(ModuleType, name):
        return getattr(module, name)
    raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")


def _load_from_class(scope: Scope, kind: type, name: str) -> Any:
    if not libraries.is_user_class(kind):
        return getattr(kind, name)
    if name == "__dict__":
        return {key: find_in_class(scope, kind, key) for key in vars(kind)}
    metaclass = type(kind)
    if _is_data_descriptor(class_attribute(metaclass, name)):
        return getattr(kind, name)
    found = find_in_class(scope, kind, name)
    if found is not MISSING:
        return _bind_to_class(found, kind)
    found = find_in_class(scope, metaclass, name)
    return getattr(kind, name) if found is MISSING else _bind(scope, found, kind, name)


def _load_from_super(scope: Scope, parent: Any, name: str) -> Any:
    owner, kind = parent.__self__, parent.__self_class__
    for base in kind.__mro__[kind.__mro__.index(parent.__thisclass__) + 1 :]:
        if name in vars(base):
            found = find_in_class(scope, base, name)
            return (
                _bind_to_class(found, kind) if owner is kind else _bind(scope, found, owner, name)
            )
    return getattr(parent, name)
