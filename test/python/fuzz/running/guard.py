"""Guard pages, from the allocator in test/guard. This must be imported before Downhaul is."""

import ctypes
import sys
import weakref

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from fuzz import ROOT
from fuzz.arrays import as_numpy, as_tensor

assert "downhaul" not in sys.modules, "Downhaul is already bound to its own allocator"
_allocator = ctypes.CDLL(ROOT / "build/test/guard/libGuardedAllocator.so", ctypes.RTLD_GLOBAL)
_allocator.dhAllocate.restype = ctypes.c_void_p
_Call = ctypes.c_int64 * 16


def adopt_device_allocator(runtime):
    _allocator.dhGuardDevice(ctypes.CDLL(runtime).dhCudaAllocate)


def guard_ends(ends):
    _allocator.dhGuardEnds(ends)


def guarded_bytes(count):
    address = _allocator.dhAllocate(_Call(), ctypes.c_int64(count), ctypes.c_int64(1))
    memory = (ctypes.c_uint8 * count).from_address(address)
    weakref.finalize(memory, _allocator.dhRelease, ctypes.c_void_p(address)).atexit = False
    return np.frombuffer(memory, np.uint8)


def plain_bytes(count):
    return np.empty(count, np.uint8)


def moved(arguments, allocate):
    """Copies with the same strides and overlaps, and the blocks that hold just what they span."""
    copies, blocks = {}, []
    for begin, end, group in _overlapping(arguments):
        block = allocate(end - begin)
        ctypes.memmove(block.ctypes.data, begin, end - begin)
        blocks.append(block.view(as_numpy(group[0]).dtype))
        whole = as_tensor(blocks[-1]) if isinstance(group[0], torch.Tensor) else None
        for each in group:
            array = as_numpy(each)
            offset = array.ctypes.data - begin
            copies[id(each)] = (
                np.ndarray(array.shape, array.dtype, block, offset, array.strides)
                if whole is None
                else whole.as_strided(each.shape, each.stride(), offset // array.itemsize)
            )
    return [copies.get(id(each), each) for each in arguments], blocks


def _overlapping(arguments):
    arrays = [x for x in arguments if isinstance(x, np.ndarray | torch.Tensor) and 0 not in x.shape]
    groups = []
    for array in arrays:
        begin, end = byte_bounds(as_numpy(array))
        met = [group for group in groups if group[0] < end and begin < group[1]]
        groups = [group for group in groups if not any(group is each for each in met)]
        begins, ends, members = zip((begin, end, [array]), *met, strict=True)
        groups.append((min(begins), max(ends), [each for some in members for each in some]))
    return groups
