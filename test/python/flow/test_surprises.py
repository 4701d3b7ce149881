"""Ordinary Python whose effect a loop that is traced once could miss."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from plainly import like_python, vector

import downhaul as dh


class Box:
    def __init__(self, value):
        self.value = value


@like_python()
def test_a_handler_inside_the_loop(x):
    total = 0.0
    for i in range(22):
        try:
            total += x[i]
        except IndexError:
            total += 100
    for i in range(17):
        with contextlib.suppress(ZeroDivisionError):
            total += x[0] * (1 / (i - 3))
    return total


@like_python()
def test_attributes_through_their_dict(x):
    box, space, total = Box(0), SimpleNamespace(value=0), x[0]
    for _ in range(17):
        box.__dict__["value"] += 1
        total += box.value
    for _ in range(17):
        vars(space).update(value=space.value + 1)
        total += space.value
    return total, box.value, space.value


def _unpacked(items):
    [*found] = items
    return len(found)


def _delegated(items):
    yield from items


@pytest.mark.parametrize(
    "consume",
    [
        lambda items: len([*items]),
        lambda items: len({*items}),
        lambda items: 2 in items,
        lambda items: max(0, 0, *items),
        lambda items: len((lambda *each: each)(*items)),
        lambda items: sum(_delegated(items)),
        _unpacked,
    ],
)
def test_an_outer_iterator_runs_out(consume):
    def add(x):
        items = iter((1, 2))
        for _ in range(17):
            x = x + consume(items)
        return x

    np.testing.assert_array_equal(dh.jit(add)(vector()), add(vector()))


@like_python()
def test_the_loop_itself_unpacks_an_iterator(x):
    items = iter((1, 2))
    for _ in range(17):
        x = x + len([*items])
    return x


@like_python()
def test_identity_of_carried_objects(x):
    first = box = Box(x[0])
    for _ in range(17):
        x = x + (box is first)
        box = Box(box.value + 1)
    return x


@pytest.mark.parametrize(
    "read",
    [
        len,
        lambda name: name == "w3",
        lambda name: name in {"w3"},
        lambda name: {"w3": 5}.get(name, 0),
        lambda name: getattr(SimpleNamespace(w3=5), name, 0),
    ],
)
def test_a_text_that_is_printed_and_read(read):
    def add(x):
        for i in range(17):
            print(name := f"w{i}")
            x = x + read(name)
        return x

    np.testing.assert_array_equal(dh.jit(add)(vector()), add(vector()))


@like_python()
def test_a_text_that_is_printed_and_returned(x):
    for i in range(17):
        print(name := f"w{i}")
        x = x + 1
    return x, name


@like_python(loops=["^kept$"])
def test_a_text_that_is_only_printed(x):
    for i in range(17):
        line = " ".join([f"w{i}", str(i)])
        print(line)
        x = x + 1
    return x


def test_python_floats_round_as_decimals():
    def rounded(x):
        out = np.empty((len(x), 3))
        for i, value in enumerate(x):
            out[i] = [round(float(value), places) for places in (1, 2, 10)]
        return out

    steps = np.arange(-999, 1000)
    x = np.concatenate([steps / 200, steps / 2e10, [np.inf, np.nan, 1e15 + 0.5, 0.125]])
    found, wanted = dh.jit(rounded)(x), rounded(x)
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(wanted))


@like_python((vector(dtype=np.uint8),), (np.zeros(20, np.uint8),), loops=["^kept"])
def test_extremes_start_outside_the_dtype(x):
    low, high = 10**9, -1
    for value in x:
        low = min(low, value)
        if value > high:
            high = value
    return low, high


@like_python((np.arange(1, 21, dtype=np.uint8),))
def test_a_number_that_is_replaced_late(x):
    a = b = c = d = total = 0
    for value in x:
        total += int(d - 1)
        a, b, c, d = value, a, b, c
    return total


@like_python((vector(1 << 16), vector()), loops=["its trips fuse", "^kept$", "^kept$"])
def test_elementwise_trips_over_large_arrays_fuse(x, coefficients):
    y = np.zeros_like(x)
    for each in coefficients:
        y = y * 0.5 + x * each
    for _ in range(1000):
        x = x * 0.5 + 1
    for _ in range(20):
        y[1:] = y[:-1] * 0.5 + 1
    return x, y
