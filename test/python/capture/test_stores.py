"""Stores that outlive a call are replayed once after each call, and never by tracing."""

import copy
import dataclasses
from collections import OrderedDict, deque

import numpy as np
import pytest
import settings
from scenarios import as_eager, assert_same, traces, vector

import downhaul as dh


@as_eager
def test_method_that_rebinds_an_attribute(jit):
    class Model:
        def __init__(self):
            self.w, self.steps = vector(), 0

        @jit
        def step(self, g):
            self.w = self.w - 0.1 * g
            self.steps += 1

    model = Model()
    for _ in range(3):
        model.step(vector())
        yield type(model.w) is np.ndarray, model.w, model.steps


def test_counter_and_log_do_not_retrace():
    history, step = [], 0

    @dh.jit
    def f(x):
        nonlocal step
        step += 1
        history.append(x.sum() * step)
        return history[-1]

    with traces(1):
        returned = [f(vector()) for _ in range(4)]
    assert step == 4
    assert_same(history, [np.float64(6 * n) for n in (1, 2, 3, 4)])
    assert returned[-1] is history[-1]


@as_eager
def test_in_place_update_keeps_the_array(jit):
    state = {"w": vector()}
    original = state["w"]

    @jit
    def f(g):
        state["w"] -= g

    f(vector() / 2)
    f(vector() / 4)
    yield state["w"] is original, original


@as_eager
def test_globals(jit):
    settings.calls = 0

    @jit
    def f(x):
        global latest
        settings.count()
        settings.calls += 10
        settings.count()
        latest = x * settings.calls

    for _ in range(2):
        f(vector())
        yield settings.calls, latest


@as_eager
def test_lazy_initialisation_and_deletion(jit):
    class Model:
        created = 0
        total = None

        @jit
        def add(self, x):
            if self.total is None:
                self.total, self.fresh = np.zeros(3), True
                Model.created += 1
            elif hasattr(self, "fresh"):
                del self.fresh
            self.total += x

    model = Model()
    for _ in range(3):
        model.add(vector())
        yield vars(model), Model.created


def _swap(items, x):
    items[0], items[-1] = items[-1], x + 1


def _extend(items, x):
    items += [x * 2]
    alias = mine = []
    mine += items
    return len(alias)


def _delete(items, x):
    del items[0]


@pytest.mark.parametrize("kind", [list, lambda items: deque(items, maxlen=5)])
@pytest.mark.parametrize(
    "change",
    [
        _swap,
        _extend,
        _delete,
        lambda items, x: items.pop(),
        lambda items, x: items.insert(1, x * 2) if len(items) < 5 else items.clear(),
        lambda items, x: (items.append(x + 1), items.reverse(), items.append(3)),
    ],
)
def test_changes_to_a_sequence(kind, change):
    def observe(jit):
        items, f = kind([vector(), 2.0, "c"]), jit(change)
        return [(f(items, vector()), list(items)) for _ in range(3)]

    assert_same(observe(dh.jit), observe(lambda f: f))


def _update_each(table, x):
    for key in table:
        table[key] = table[key] - x


def _move_to_end(table, x):
    key = next(iter(table))
    table[key] = table.pop(key)
    return list(table)


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize(
    "change",
    [
        _update_each,
        _move_to_end,
        lambda table, x: table.update(c=x * 2, a=None),
        lambda table, x: table.setdefault("log", []).append(x.sum()),
        lambda table, x: (table.popitem(), len(table)),
        lambda table, x: table.clear(),
    ],
)
def test_changes_to_a_dict(kind, change):
    def observe(jit):
        table, f = kind(a=vector(), b=2.0), jit(change)
        return [copy.deepcopy((f(table, vector()), table)) for _ in range(2)]

    assert_same(observe(dh.jit), observe(lambda f: f))


@as_eager
def test_changes_to_a_set(jit):
    seen = {"a"}
    jit(lambda: (seen.add("b"), seen.discard("a")))()
    yield seen


@as_eager
def test_two_paths_to_one_container(jit):
    @jit
    def f(first, second, x):
        first["v"] = x + 1
        return second["v"]

    shared = {"v": vector()}
    yield f({"v": vector()}, {"v": vector()}, vector())
    yield f(shared, shared, vector())
    yield f({"v": vector()}, {"v": vector()}, vector())


@dataclasses.dataclass
class State:
    u: np.ndarray
    log: list
    t: float = 0.0


@as_eager
def test_copies_leave_the_original_alone(jit):
    @jit
    def f(state):
        shallow, deep = copy.copy(state), copy.deepcopy(state)
        shallow.t += 1
        deep.u += 1
        deep.log.append(1)
        return shallow, deep, dataclasses.replace(state, t=state.t * 2), dataclasses.asdict(state)

    state = State(vector(), [2.0], 0.5)
    for state.t in (0.5, 1.5):
        results = f(state)
        yield results, state, results[0].u is state.u, results[0].log is state.log


@pytest.mark.parametrize("fails", [False, True])
def test_tracing_changes_nothing(fails):
    state, rng, count = State(vector(), []), np.random.default_rng(0), 0
    before = rng.bit_generator.state

    def f(state):
        nonlocal count
        count += 1
        state.u += rng.normal()
        state.log.append(state.u.sum())
        state.t = state.extra = state.u[0]
        return state.u @ np.ones(4 if fails else 3)

    if fails:
        with pytest.raises(dh.ShapeError):
            dh.jit(f)(state)
    else:
        dh.trace(f, state)
    assert_same(state, State(vector(), []))
    assert (count, rng.bit_generator.state) == (0, before)
