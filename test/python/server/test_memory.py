"""`benchmarks/residence.py` measures the sum of all this."""

import gc
import weakref

import numpy as np
import pytest
from processes import address_space, run_script

import downhaul as dh


def executable_bytes():
    with open("/proc/self/maps") as regions:
        spans = [line.split()[0].split("-") for line in regions if " r-xp 00000000 00:00 0" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.parametrize(
    "make", [dh.jit, lambda f: dh.trace(f, np.ones(4)).compile(), dh.grad, dh.vmap]
)
def test_dropping_a_function_frees_its_code_and_what_it_captured(make):
    def model():
        weights = np.ones(4)
        return make(lambda x: (x * weights).sum()), weakref.ref(weights)

    dh.empty_cache()
    before = executable_bytes()
    compiled, weights = model()
    compiled(np.ones(4))
    assert executable_bytes() > before
    del compiled
    gc.collect()
    assert weights() is None
    dh.empty_cache()
    assert executable_bytes() == before


@pytest.mark.parametrize("make", [dh.jit, dh.grad])
def test_a_function_keeps_no_argument(make):
    compiled, x = make(lambda x: (x * x).sum()), np.ones(4)
    compiled(x)
    argument = weakref.ref(x)
    del x
    assert argument() is None


def test_freed_results_are_kept_up_to_a_bound():
    # Nothing is written, so these take addresses but no memory.
    compiled = dh.jit(lambda x: np.empty(len(x), np.uint8), dynamic=True)
    compiled(np.ones(2))
    dh.empty_cache()
    before = address_space()
    for mebibytes in range(64, 256, 16):
        compiled(np.broadcast_to(1.0, mebibytes << 20))
    assert 256 << 20 < address_space() - before < 576 << 20
    dh.empty_cache()
    assert address_space() - before < 64 << 20


def test_the_context_of_traces_is_replaced_once_no_graph_needs_it():
    ended = run_script("""
        import numpy as np, downhaul as dh
        from downhaul.tracing import builder

        def is_replaced():
            builder.context().allow_unregistered_dialects = True
            assert dh.jit(np.sum)(x) == 4
            return not builder.context().allow_unregistered_dialects

        builder._MOST_GATHERED_BYTES, x = 0, np.ones(4)
        graph = dh.trace(np.negative, x)
        print(is_replaced(), graph.compile()(x)[0])
        del graph
        print(is_replaced())
    """)
    assert (ended.stdout, ended.stderr) == ("False -1.0\nTrue\n", "")
