"""Stores each piece of the weights' memory once, and makes the weights again as views of it."""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from downhaul.errors import FormatError
from downhaul.export import constants, naming, tensors
from downhaul.export.archive import Archive
from downhaul.export.tensors import Block, Entry, NDArray
from downhaul.export.typed_json import quoted

type _Group = dict[str, NDArray]


class Weight(NamedTuple):
    """A view of a stored tensor. Without strides, it is that tensor. All counts are in bytes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    tensor: str
    offset: int = 0
    strides: tuple[int, ...] | None = None


class _Place(NamedTuple):
    offset: int
    strides: tuple[int, ...]


def pack(
    weights: Mapping[str, NDArray], written: Set[str]
) -> tuple[tuple[Weight, ...], dict[str, Block]]:
    """Nothing here depends on where in memory the weights lie, only on how they overlap."""
    position = {name: index for index, name in enumerate(weights)}
    groups = [
        {name: weights[name] for name in sorted(names, key=position.__getitem__)}
        for _, _, names in naming.overlapping(weights)
    ]
    groups += [{name: array} for name, array in weights.items() if not array.size]
    groups = [part for group in groups for part in _split_if_sparse(group, written)]
    taken = {tensors.RESERVED_KEY, *weights}
    described, blocks = [], {}
    for group in sorted(groups, key=lambda group: position[next(iter(group))]):
        block, places = _store(group)
        whole = [name for name, array in group.items() if _is_whole(array, places[name], block)]
        key = _key(whole[0] if whole else next(iter(group)), bool(whole), taken)
        blocks[key] = block
        for name, array in group.items():
            weight = Weight(name, array.dtype.name, array.shape, key)
            described.append(weight if name in whole else weight._replace(**places[name]._asdict()))
    return tuple(sorted(described, key=lambda weight: position[weight.name])), blocks


def _bounds(arrays: Iterable[NDArray]) -> tuple[int, int]:
    begins, ends = zip(*map(byte_bounds, arrays), strict=True)
    return min(begins), max(ends)


def _split_if_sparse(group: _Group, written: Set[str]) -> Iterable[_Group]:
    """Two columns of a large matrix lie in one range, but are not worth all of it."""
    equals: dict[object, _Group] = {}
    for name, array in group.items():
        identity = array.ctypes.data, array.dtype, array.shape, array.strides
        equals.setdefault(identity, {})[name] = array
    begin, end = _bounds(group.values())
    apart = sum(_in_memory_order(next(iter(each.values()))).nbytes for each in equals.values())
    return equals.values() if apart <= end - begin and written.isdisjoint(group) else [group]


def _in_memory_order(array: NDArray) -> NDArray:
    """The elements by rising address, without the repeats of a broadcast."""
    steps = (slice(None, None, np.sign(x)) if x else slice(1) for x in array.strides)
    array = array[*steps, ...]
    if array.flags.c_contiguous:
        return array
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _store(group: _Group) -> tuple[Block, dict[str, _Place]]:
    """The block that holds a group, and the place of each member in it."""
    arrays = list(group.values())
    first = arrays[0]
    if not first.size:
        return _as_it_is(first), dict.fromkeys(group, _Place(0, ()))
    begin, end = _bounds(arrays)
    widest = max(arrays, key=lambda array: array.itemsize)
    # A weight that is all the memory will do, unless another would lose its alignment in it.
    for array in sorted(arrays, key=lambda array: not array.flags.c_contiguous):
        dense = _in_memory_order(array)
        is_all = dense.flags.c_contiguous and dense.nbytes == end - begin
        if is_all and array.itemsize == widest.itemsize:
            return _as_it_is(dense), _places(group, begin)
    is_one_view = all(x.__array_interface__ == first.__array_interface__ for x in arrays)
    if is_one_view and first.nbytes <= end - begin:
        return _as_it_is(first), dict.fromkeys(group, _Place(0, _row_major_strides(first)))
    begin -= (begin - widest.ctypes.data) % widest.itemsize
    end += (begin - end) % widest.itemsize
    places = _places(group, begin)
    size = end - begin
    return Block(np.dtype(np.uint8), (size,), lambda: _gathered(group, places, size)), places


def _as_it_is(array: NDArray) -> Block:
    return Block(array.dtype, array.shape, lambda: array)


def _places(group: _Group, begin: int) -> dict[str, _Place]:
    return {name: _Place(x.ctypes.data - begin, x.strides) for name, x in group.items()}


def _gathered(group: _Group, places: Mapping[str, _Place], size: int) -> NDArray:
    """What lies between the elements is none of the program's, and stays out of the file."""
    memory = np.zeros(size, np.uint8)
    for name, array in group.items():
        np.ndarray(array.shape, array.dtype, memory, *places[name])[...] = array
    return memory


def _row_major_strides(array: NDArray) -> tuple[int, ...]:
    strides = [array.itemsize]
    for size in reversed(array.shape):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides[:-1]))


def _is_whole(array: NDArray, place: _Place, block: Block) -> bool:
    axes = zip(array.shape, place.strides, _row_major_strides(array), strict=False)
    is_row_major = all(size == 1 or stride == expected for size, stride, expected in axes)
    return is_row_major and (array.dtype, array.shape) == (block.dtype, block.shape)


def _key(name: str, is_whole: bool, taken: set[str]) -> str:
    """A tensor has a weight's name only if it has that weight's shape and values."""
    key = name.encode(errors="backslashreplace").decode()
    if is_whole and key == name != tensors.RESERVED_KEY:
        return key
    key += ".memory"
    while key in taken:
        key += "_"
    taken.add(key)
    return key


def unpack(weights: tuple[Weight, ...], archive: Archive) -> dict[str, NDArray]:
    entries, start = tensors.read_entries(archive)
    for weight in weights:
        _check(weight, entries)
    for key in entries.keys() - {weight.tensor for weight in weights}:
        raise FormatError(f"no weight uses the tensor {quoted(key)}")
    memory = np.frombuffer(archive.map(tensors.MEMBER), np.uint8)[start:]
    blocks = {key: memory[slice(*entry.data_offsets)] for key, entry in entries.items()}
    for weight in weights:
        # Only in safetensors that another tool has written.
        if blocks[weight.tensor].ctypes.data % constants.dtype_of(weight.dtype).alignment:
            blocks[weight.tensor] = blocks[weight.tensor].copy()
    return {
        name: np.ndarray(shape, constants.dtype_of(dtype), blocks[tensor], offset, strides)
        for name, dtype, shape, tensor, offset, strides in weights
    }


def _check(weight: Weight, entries: Mapping[str, Entry]) -> None:
    where = f"the weight {quoted(weight.name)}"
    item_size = constants.dtype_of(weight.dtype).itemsize
    size = tensors.byte_count(weight.shape, item_size, where)
    if (entry := entries.get(weight.tensor)) is None:
        raise FormatError(f"{tensors.MEMBER} lacks the tensor {quoted(weight.tensor)}")
    begin, end = weight.offset, weight.offset + size
    if weight.strides is None:
        if (entry.dtype, entry.shape) != tensors.stored_type(weight.dtype, weight.shape):
            raise FormatError(
                f"{where} is {weight.dtype}{list(weight.shape)}, but {tensors.MEMBER} holds "
                f"{entry.dtype}{list(entry.shape)}"
            )
    elif len(weight.strides) != len(weight.shape):
        raise FormatError(f"{where} has {len(weight.shape)} axes and {len(weight.strides)} strides")
    else:
        reaches = [(n - 1) * step for n, step in zip(weight.shape, weight.strides, strict=True)]
        begin = weight.offset + sum(reach for reach in reaches if reach < 0)
        end = weight.offset + sum(reach for reach in reaches if reach > 0) + item_size
    if begin < 0 or end > entry.size or weight.offset < 0:
        raise FormatError(f"{where} lies outside the tensor {quoted(weight.tensor)}")
