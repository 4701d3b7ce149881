"""DLPack on the CPU, and the buffer protocol. test/python/gpu has DLPack on a device."""

import array
import io
import pickle
from collections.abc import Sequence

import numpy as np
import pytest

import downhaul as dh


class Shares:
    def __init__(self):
        self.values = np.arange(3.0)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class Copies(Shares):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("it cannot be shared")
        return self.values.__dlpack__(copy=True, **options)


class IsOld(Shares):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class IsReadOnly(Shares):
    def __init__(self):
        self.values = np.broadcast_to(np.arange(3.0), 3)


def test_a_write_reaches_the_producer():
    dh.jit(lambda x: x.fill(7))(producer := Shares())
    assert producer.values.tolist() == [7, 7, 7]


@pytest.mark.parametrize("kind", [Copies, IsOld, IsReadOnly])
def test_a_write_that_may_be_lost_is_refused(kind):
    assert dh.jit(lambda x: x + 1)(kind()).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        dh.jit(lambda x: x.fill(7))(kind())


class Samples(Sequence):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return (1, 2)[index]

    def __buffer__(self, flags):
        return memoryview(array.array("f", [1, 2]))


@pytest.mark.parametrize(
    "buffer", [b"ab", bytearray(b"ab"), memoryview(b"ab"), array.array("f", [1, 2]), Samples()]
)
def test_a_buffer_is_not_taken_for_a_list_of_its_items(buffer):
    with pytest.raises(dh.UnsupportedError):
        dh.jit(lambda x, y: x + np.asarray(y))(np.ones(2, np.float32), buffer)


def test_an_array_of_a_buffer_is_read_and_written_in_place():
    memory, increment = bytearray(b"ab"), dh.jit(lambda x: np.add(x, 1, out=x))
    increment(np.frombuffer(memory, np.uint8))
    assert memory == b"bc"
    with pytest.raises(ValueError, match="read-only"):
        increment(np.frombuffer(b"ab", np.uint8))


def test_a_result_is_a_buffer_like_any_array():
    result = dh.jit(lambda x: x + 1)(np.zeros(2, np.uint8))
    result.flags.writeable = False
    assert memoryview(result).readonly
    result.flags.writeable = True
    assert io.BytesIO(b"ab").readinto(result) == 2
    assert pickle.loads(pickle.dumps(result, 5)).tobytes() == b"ab"
