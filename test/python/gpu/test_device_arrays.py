"""CUDA tensors in and out through DLPack. The simulator's streams do their work only when something
waits for it, so a wait that is missing gives a wrong value."""

import contextlib
import ctypes
import gc
import sys
import weakref
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import simulator
from device_tensors import CUDA, LEGACY_STREAM, Tensor, description
from numpy.testing import assert_array_equal

import downhaul as dh

pytestmark = pytest.mark.usefixtures("quiet_runtime")

CAPTURE_UNSUPPORTED = 900

jit = partial(dh.jit, target="cuda")
double = jit(lambda x: x * 2, dynamic=False)
add = jit(lambda x, y: x + y)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@contextlib.contextmanager
def no_waiting():
    with simulator.counting("cuCtxSynchronize") as counts:
        yield counts
    assert counts["cuStreamSynchronize"] == counts["cuCtxSynchronize"] == 0


# Of a library with no `from_dlpack`.
Bare = type(
    "Bare", (), {k: v for k, v in vars(Tensor).items() if k != "__dict__"} | {"__module__": "bare"}
)


def library(monkeypatch, name, **members):
    """Stands in for a library whose work is on `module.stream`."""
    module = SimpleNamespace(stream=simulator.create_stream())
    module.Tensor = type("Tensor", (Tensor,), {"__module__": name, **members})
    module.tensor = lambda array: module.Tensor.of(array, stream=module.stream or LEGACY_STREAM)
    module.from_dlpack = lambda x: module.Tensor.consuming(x, module.stream or LEGACY_STREAM)
    module.cuda = SimpleNamespace(
        current_stream=lambda device: SimpleNamespace(cuda_stream=module.stream),
        get_current_stream=lambda device: SimpleNamespace(ptr=module.stream),
        device=contextlib.nullcontext,
    )
    monkeypatch.setitem(sys.modules, name, module)
    # Other tests import the real PyTorch, whose front end must not meet this stand-in.
    monkeypatch.delitem(sys.modules, "torch._C", raising=False)
    return module


@pytest.fixture
def torch(monkeypatch):
    return library(monkeypatch, "torch", is_neg=lambda self: False)


def test_no_copy_and_no_wait():
    f = jit(lambda x, scale: (x * scale + dh.random.integers(1), x.sum()))
    x = Tensor.of(ramp(3, 4))
    f(x, 1.0)
    with no_waiting() as counts:
        scaled, total = f(x, 2.0)
    assert counts["cuMemcpyDtoHAsync_v2"] == counts["instructions"] == 0
    assert counts["cuMemcpyHtoDAsync_v2"] == 1
    assert type(scaled) is type(total) is Tensor
    assert_array_equal(scaled.numpy(), ramp(3, 4) * 2)
    assert (total.shape, total.numpy()) == ((), 66)


def test_dtypes_and_layouts():
    dtypes = [*"?bhiqBHIQefdFD", ml_dtypes.bfloat16]
    cases = [(ramp(5).astype(dtype), lambda x: x) for dtype in dtypes]
    cases += [
        (ramp(4, 6), np.transpose),
        (ramp(4, 6), lambda x: x[::-1, 1::2]),
        (ramp(4, 6) * 1j, lambda x: x[1:, ::-3]),
        (ramp(4), lambda x: np.broadcast_to(x, (3, 4))),
        (ramp(4), lambda x: x[1, ...]),
        (ramp(4, 2), lambda x: x[:0]),
    ]
    tensors = [Tensor.of(array).view(make) for array, make in cases]
    tensors[-1].address = 0
    results = jit(lambda xs: [x + x for x in xs])(tensors)
    for result, (array, make) in zip(results, cases, strict=True):
        assert_array_equal(result.numpy(), make(array) + make(array), strict=True)


def test_symbolic_sizes():
    f = jit(lambda x: x[1:] + 1, dynamic=True)
    assert f(Tensor.of(ramp(3))).numpy().tolist() == [2, 3]
    traces = dh.stats()["traces"]
    assert f(Tensor.of(ramp(4))).numpy().tolist() == [2, 3, 4]
    assert dh.stats()["traces"] == traces


def test_writes_overlaps_and_views():
    def f(x, y):
        x += 1
        fresh = y * 2
        return fresh, fresh[::2], y[::-1], x

    compiled = jit(f)
    assert compiled(Tensor.of(np.zeros(3)), Tensor.of(np.zeros(3)))[0].numpy().tolist() == [0] * 3
    base = Tensor.of(np.zeros(4))
    x, y = base.view(lambda a: a[1:]), base.view(lambda a: a[:3])
    fresh, part, view, same = compiled(x, y)
    assert (base.numpy().tolist(), fresh.numpy().tolist()) == ([0, 1, 1, 1], [0, 2, 2])
    assert (part.address, part.strides) == (fresh.address, (16,))
    assert (view.address, view.numpy().tolist()) == (base.address + 16, [1, 1, 0])
    assert same is x


def test_captured_tensors_are_read_and_stored_at_each_call():
    state = SimpleNamespace(weights=Tensor.of(ramp(3)))

    @jit
    def step(change):
        state.weights = state.weights - change

    for _ in range(3):
        step(np.ones(3, np.float32))
    assert state.weights.numpy().tolist() == [-3, -2, -1]


def test_host_arrays_beside_tensors():
    def f(x, host):
        host += x
        return host[1:], host * 2

    host = ramp(3)
    view, fresh = jit(f)(Tensor.of(ramp(3)), host)
    assert (host.tolist(), fresh.numpy().tolist()) == ([0, 2, 4], [0, 4, 8])
    assert np.shares_memory(view, host)


def test_results_that_need_values_from_the_device():
    def f(x, index):
        return float(x.sum()), x[x.argmax() // 4], x[index:], x[x > 5]

    total, row, rows, large = jit(f)(Tensor.of(ramp(2, 4)), Tensor.of(1))
    assert (type(total), total) == (float, 28)
    assert row.numpy().tolist() == rows.numpy()[0].tolist() == [4, 5, 6, 7]
    assert large.numpy().tolist() == [6, 7]


def test_transforms():
    x, square = Tensor.of(ramp(3)), jit(lambda x: (x * x).sum())
    assert dh.grad(square)(x).numpy().tolist() == [0, 2, 4]
    value, pullback = dh.vjp(square, x)
    assert pullback(value)[0].numpy().tolist() == [0, 10, 20]


def test_one_function_takes_both_kinds_on_each_device():
    for device in 0, 1, 0:
        result = double(Tensor.of(ramp(2), device))
        assert (result.device, result.numpy().tolist()) == (device, [0, 2])
        assert simulator.get("last device") == device
        assert double(ramp(2)).tolist() == [0, 2]


def test_producer_is_asked_to_order_its_stream():
    x = Tensor.of(ramp(2), stream=simulator.create_stream())
    assert double(x).numpy().tolist() == [0, 2]


def test_producer_from_before_dlpack_1():
    class Old(Tensor):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream=stream)

    assert double(Old.of(ramp(2))).numpy().tolist() == [0, 2]
    with pytest.raises(ValueError, match="read-only"):
        jit(lambda x: x.fill(0))(Old.of(ramp(2)))


def test_argument_is_kept_until_the_gpu_has_read_it():
    x = Tensor.of(ramp(2))
    result, alive = double(x), weakref.ref(x)
    del x
    double(Tensor.of(ramp(2)))
    assert alive()
    result.numpy()
    double(ramp(2))
    assert not alive()


def test_argument_is_kept_while_a_capture_forbids_asking():
    double(Tensor.of(ramp(2))).numpy()
    double(ramp(2))
    x = Tensor.of(ramp(2))
    result, alive = double(x), weakref.ref(x)
    del x
    simulator.fail("cuEventQuery", CAPTURE_UNSUPPORTED)
    double(Tensor.of(ramp(2)))
    assert alive()
    assert result.numpy().tolist() == [0, 2]


def relabelled(device_type=CUDA, major=1, flags=0):
    """A tensor whose capsule says other things of it."""

    class Relabelled(Tensor):
        def __dlpack_device__(self):
            return device_type, self.device

        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            given = description(capsule)
            given.device_type = device_type
            ctypes.c_uint32.from_address(ctypes.addressof(given) - 32).value = major
            ctypes.c_uint64.from_address(ctypes.addressof(given) - 8).value = flags
            return capsule

    return Relabelled.of(ramp(2))


def test_managed_memory_is_the_devices():
    assert double(relabelled(device_type=13)).numpy().tolist() == [0, 2]


@pytest.mark.parametrize("flags", [1, 2], ids=["read-only", "copied"])
def test_capsule_that_may_not_be_written(flags):
    assert double(relabelled(flags=flags)).numpy().tolist() == [0, 2]
    with pytest.raises(ValueError, match="read-only"):
        jit(lambda x: x.fill(0))(relabelled(flags=flags))


def test_later_major_version_is_not_read():
    with pytest.raises(dh.UnsupportedError, match="this version of DLPack"):
        double(relabelled(major=2))


def test_tensor_without_memory_is_refused():
    with pytest.raises(dh.UnsupportedError, match="it has no memory"):
        double(Tensor(0, ramp(2)))


def test_copy_to_the_host_says_that_it_is_one():
    capsule = double(Bare.of(ramp(2))).__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert ctypes.c_uint64.from_address(ctypes.addressof(description(capsule)) - 8).value == 2


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_current_stream_is_used(monkeypatch, name):
    module = library(monkeypatch, name, is_neg=lambda self: False)
    f = jit(lambda x: x + 1)
    for stream in simulator.create_stream(), simulator.create_stream(), 0:
        module.stream = stream
        x = module.tensor(ramp(2))
        with no_waiting(), simulator.counting("cuEventCreate") as counts:
            result = f(f(x))
        assert (simulator.get("last stream"), counts["cuEventCreate"]) == (module.stream or 1, 0)
        assert (type(result), result.numpy().tolist()) == (module.Tensor, [2, 3])


def test_streams_of_two_libraries_are_ordered_both_ways(monkeypatch, torch):
    def f(plain, ours, theirs):
        theirs += ours + plain
        return ours + 1, theirs[1:]

    cupy = library(monkeypatch, "cupy")
    theirs = cupy.tensor(ramp(2))
    fresh, view = jit(f)(Tensor.of(ramp(2)), torch.tensor(ramp(2)), theirs)
    assert simulator.get("last stream") == torch.stream
    assert theirs.numpy().tolist() == [0, 3]
    assert (type(fresh), type(view)) == (torch.Tensor, cupy.Tensor)


def test_steady_state_allocates_nothing(torch):
    f = jit(lambda x, scale: np.cumsum(x) * scale)
    x = f(f(torch.tensor(ramp(3)), 1.0), 1.0)
    x = f(x, 1.0)
    with no_waiting() as counts:
        for _ in range(5):
            x = f(x, 1.0)
    assert counts["cuMemAlloc_v2"] == 0
    assert x.numpy().tolist() == [0, 1, 10]


def test_freed_result_is_reused_only_by_its_own_stream(torch):
    first, second = torch.stream, simulator.create_stream()
    x = torch.tensor(ramp(700))
    address = double(x).address
    torch.stream = second
    other = double(torch.tensor(ramp(700)))
    torch.stream = first
    assert other.address != address == double(x).address


def test_result_that_another_stream_has_seen_is_not_reused_under_it(torch):
    first, second = torch.stream, simulator.create_stream()
    x = torch.tensor(ramp(300))
    made = double(x)
    made.numpy()
    torch.stream = second
    pending = double(made)
    del made
    torch.stream = first
    double(torch.tensor(-ramp(300))).numpy()
    assert_array_equal(pending.numpy(), ramp(300) * 4)


def test_consumer_on_another_stream():
    x, stream = Bare.of(ramp(3)), simulator.create_stream()
    assert Tensor.consuming(double(x), stream).numpy().tolist() == [0, 2, 4]
    with simulator.counting("cuCtxSynchronize") as counts:
        for _ in range(200):
            Tensor.consuming(double(x), stream)
    assert 0 < counts["cuCtxSynchronize"] <= 4
    assert counts["cuMemAlloc_v2"] <= 64


def test_result_for_a_library_with_no_from_dlpack():
    result, wide = jit(lambda x: (x[::-1], np.broadcast_to(x + 1, (2, 3))))(Bare.of(ramp(3)))
    assert repr(result) == "<float32 array of shape (3,) on cuda:0>"
    assert np.from_dlpack(result, device="cpu").tolist() == [2, 1, 0]
    assert np.from_dlpack(double(result), device="cpu").tolist() == [4, 2, 0]
    with pytest.raises(TypeError, match="is on a GPU"):
        np.asarray(result)
    with pytest.raises(BufferError, match="own device"):
        result.__dlpack__(dl_device=(2, 1))
    with pytest.raises(BufferError, match="read-only"):
        wide.__dlpack__()
    with pytest.raises(ValueError, match="read-only"):
        jit(lambda x: x.fill(0))(wide)
    assert not any(isinstance(each, np.ndarray) for each in gc.get_referents(result))


def test_torch_is_given_no_negative_strides(torch):
    x = torch.tensor(ramp(2, 2))
    result = jit(lambda x: (x + 1)[::-1], dynamic=True)(x)
    assert (result.strides, result.numpy().tolist()) == ((8, 4), [[3, 4], [1, 2]])
    with pytest.raises(dh.UnsupportedError, match="reversed view"):
        jit(lambda x: x[::-1])(x)


def test_jax_is_given_dense_arrays(monkeypatch):
    jax = library(monkeypatch, "jax")
    results = jit(lambda x: (x[:, 1], np.broadcast_to(x[0] + 1, (2, 2))))(jax.tensor(ramp(2, 2)))
    assert [each.strides for each in results] == [(4,), (8, 4)]
    assert [each.numpy().tolist() for each in results] == [[1, 3], [[1, 2], [1, 2]]]


def test_executable_takes_the_tensors_that_it_was_traced_with():
    graph = dh.trace(lambda x: x + 1, Tensor.of(ramp(2), 1))
    compiled = graph.compile("cuda")
    assert compiled(Tensor.of(ramp(2), 1)).numpy().tolist() == [1, 2]
    with pytest.raises(dh.TraceError, match=r"x\.device is 1"):
        compiled(Tensor.of(ramp(2), 0))
    with pytest.raises(dh.UnsupportedError, match="cuda:1, so its target must be 'cuda'"):
        graph.compile()


def test_refusals(torch):
    class Tracked(Tensor):
        def __dlpack__(self, **options):
            raise BufferError("it requires grad")

    class Float8(Tensor):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            description(capsule).code = 10
            return capsule

    x, negated = Tensor.of(ramp(2)), torch.tensor(ramp(2))
    negated.is_neg = lambda: True
    unaligned = Tensor(x.address + 1, ramp(1))
    for call, message in [
        (lambda: dh.jit(lambda x: x + 1)(x), "x is on cuda:0, .*target='cuda'"),
        (lambda: add(x, Tensor.of(ramp(2), 1)), "x is on cuda:0 but y is on"),
        (lambda: double(Tracked.of(ramp(2))), "x cannot be taken through DLPack: it requires grad"),
        (lambda: double(Float8.of(np.uint8([1]))), "type 10 of 8 bits"),
        (lambda: double(negated), "resolve_neg"),
        (lambda: double(unaligned), "unaligned"),
    ]:
        with pytest.raises(dh.UnsupportedError, match=f"(?s){message}.*test_device_arrays.py:"):
            call()


def test_pending_negation_is_refused_on_the_host_too():
    class OnHost(SimpleNamespace):
        __module__ = "torch"
        __dlpack__, __dlpack_device__ = (values := ramp(2)).__dlpack__, values.__dlpack_device__

    increment = dh.jit(lambda x: x + 1)
    assert increment(OnHost(is_neg=lambda: False)).tolist() == [1, 2]
    with pytest.raises(dh.UnsupportedError, match="resolve_neg"):
        increment(OnHost(is_neg=lambda: True))


def test_draw_cannot_read_a_tensor():
    generator = np.random.default_rng(0)
    x = double(Bare.of(ramp(3)))
    with pytest.raises(TypeError, match="is on a GPU"):
        jit(lambda x: generator.poisson(x))(x)


def test_capture_in_a_cuda_graph_is_refused(torch):
    x = torch.tensor(ramp(2))
    torch.stream = simulator.create_stream(capturing=True)
    with pytest.raises(dh.DeviceError, match="cannot be captured"):
        double(x)


@pytest.mark.parametrize("name", ["cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"])
@pytest.mark.parametrize("nth", [1, 2])
def test_failure_to_order_streams(torch, name, nth):
    arguments = torch.tensor(ramp(2)), Tensor.of(ramp(2))
    add(*arguments).numpy()
    double(ramp(2))
    events = simulator.get("live events")
    simulator.fail(name, 999, nth)
    with pytest.raises(dh.DeviceError, match=f"{name} failed"):
        add(*arguments)
    assert add(*arguments).numpy().tolist() == [0, 2]
    double(ramp(2))
    assert simulator.get("live events") == events
