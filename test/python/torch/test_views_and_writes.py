from functools import partial

import pytest
import torch
from beside_eager import assert_close, assert_matches_eager, counting_traces, sample

import downhaul as dh

torch.library.define("views::unknown", "(Tensor x) -> Tensor")

VIEWS = [
    lambda x: x.view(-1),
    lambda x: x.permute(2, 0, -2),
    lambda x: x[0].t(),
    lambda x: x[1:, ::2, -3:-1],
    lambda x: x[-1, 1],
    lambda x: x[5:],
    lambda x: x[:1, :, None].squeeze(0),
    lambda x: x.split(3, -1)[1],
    lambda x: x.split([1, x.shape[1] - 1], 1)[1],
    lambda x: x.diagonal(1, 2, 1),
    lambda x: x.diagonal(-1, 0, 2),
    lambda x: x.detach(),
    lambda x: x.expand(1, *x.shape),
    lambda x: x.transpose(0, 2).narrow(0, 1, 2).movedim(0, 1),
]
# These fix the sizes.
STRIDED = [
    lambda x: x.unbind(1)[2],
    lambda x: x.unfold(2, 2, 2),
    lambda x: x.as_strided((2, 2), (1, 5), 3),
    lambda x: x[1].as_strided((2,), (3,)),
]


def through(views, x):
    y = x * 2
    taken = [view(y if number % 2 else x) for number, view in enumerate(views)]
    for number, each in enumerate(taken):
        each.add_(number + 1)
    return taken, y, x[0].expand(3, -1, -1)


def test_views_are_read_written_and_returned():
    assert_matches_eager(
        lambda x: (through(VIEWS + STRIDED, x), x.unfold(2, 3, 1)), sample(2, 3, 4)
    )


def _in_a_loop(x, ids):
    windows = x.unfold(0, 3, 1)
    for tap in range(int(ids[0]) + 1):
        windows[:, :, tap] -= x.sum()


@pytest.mark.parametrize(
    "write",
    [
        lambda x, ids: x.unfold(0, 3, 1)[:, :, 1].sub_(3),
        lambda x, ids: x.T.unfold(1, 3, 1)[1:, ids[0]].mul_(3),
        lambda x, ids: x[1:].unfold(1, 2, 1)[0, 1, 1].zero_(),
        lambda x, ids: x.as_strided((3, 3), (1, 1))[ids[0]].fill_(7),
        lambda x, ids: x.unfold(0, 2, 1).diagonal(0, 0, 2).add_(100),
        _in_a_loop,
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_part_of_overlapping_windows_is_written(write, dynamic):
    assert_matches_eager(write, sample(4, 5), torch.tensor([1]), dynamic=dynamic)


def test_views_take_symbolic_sizes():
    function = partial(through, VIEWS)
    compiled = dh.jit(function, dynamic=True)
    with counting_traces() as traces:
        for shape in (3, 7, 5), (4, 9, 6):
            assert_matches_eager(function, sample(*shape), compiled=compiled)
    assert traces.count == 1
    assert_matches_eager(partial(through, STRIDED), sample(2, 3, 4), dynamic=True)


def test_symbolic_sizes_serve_other_shapes_and_orders():
    def function(x):
        y = x.flatten(2)[..., 1:].sum(-1)
        x[:, 0] = x.shape[3] // 2
        return x * 2, y.t(), x[-1, :, : x.shape[2] - 1], x.shape[0] * x.shape[1]

    compiled = dh.jit(function, dynamic=True)
    with counting_traces() as traces:
        for shape in (2, 3, 4, 5), (3, 5, 6, 4):
            x = sample(*shape).contiguous(memory_format=torch.channels_last)
            assert_matches_eager(function, x, compiled=compiled)
    assert traces.count == 1


def test_symbolic_sizes_serve_arguments_with_gaps():
    def function(x, mask):
        x += 1
        return (x * mask).reshape(-1), x[1:].t()

    compiled = dh.jit(function, dynamic=True)
    with counting_traces() as traces:
        for rows, columns, width in (3, 4, 7), (5, 2, 9), (4, 6, 8):
            mask, ours, theirs = (
                sample(columns).expand(rows, -1),
                *sample(rows, width).repeat(2, 1, 1),
            )
            actual, expected = (
                compiled(ours[:, 1 : columns + 1], mask),
                function(theirs[:, 1 : columns + 1], mask),
            )
            assert_close((ours, actual), (theirs, expected), check_stride=True)
    assert traces.count == 1
    assert_close(compiled(torch.ones(3, 8)[:, ::2], torch.ones(3, 4))[0], torch.full((12,), 2.0))


def test_what_pytorch_assumes_of_sizes_is_guarded():
    def function(x, y):
        return (x + y).squeeze() * (2 if x.shape[0] > 4 else 3)

    compiled = dh.jit(function, dynamic=True)
    for left, right in (4, 4), (5, 5), (4, 1), (1, 4), (1, 1), (0, 0):
        assert_matches_eager(function, sample(left), sample(right), compiled=compiled)
    with pytest.raises(RuntimeError, match=r"(?s)size.*test_views_and_writes.py"):
        compiled(sample(4), sample(3))


def test_an_op_that_needs_plain_sizes_fixes_them():
    compiled = dh.jit(torch.combinations, dynamic=True)
    for size in 3, 4:
        assert_close(compiled(sample(size)), torch.combinations(sample(size)))


def test_writes_and_copies_are_eagers():
    def function(a, b, c):
        earlier = b.t()[::2]
        b[0, 0] = 7
        total = a.sum()
        a[1:] = a[:-1].clone()
        c.t().reshape(-1)[0] = 9
        c.reshape(-1)[1] = 9
        first, second = torch.zeros(3), torch.zeros(3)
        first += b[0]
        return earlier.sum(), total, a.sum(), a[1:], first, second, a.exp(), a.exp(), a

    assert_matches_eager(function, torch.arange(6.0), torch.ones(3, 3), sample(2, 3))


def test_overlapping_arguments_get_their_own_code():
    def function(x, y):
        x += 1
        return y * 2, y[1:]

    compiled = dh.jit(function)
    assert compiled(torch.zeros(3), torch.zeros(3))[0].tolist() == [0, 0, 0]
    a = torch.zeros(5)
    doubled, view = compiled(a[2:], a[1:4])
    assert doubled.tolist() == [0, 2, 2]
    assert a.tolist() == [0, 0, 1, 1, 1]
    assert view.data_ptr() == a[2:].data_ptr()
    assert compiled(a, a)[0].tolist() == [2, 2, 4, 4, 4]


def test_in_place_and_out_variants():
    def function(x, wide, counts):
        grown, kept, places = (
            torch.empty(0),
            torch.empty(4, 3).t(),
            torch.empty(3, dtype=torch.long),
        )
        torch.add(x, 1, out=grown)
        torch.exp(x, out=kept)
        torch.max(x, 1, out=(grown[:, 0], places))
        x += wide
        x.clamp_(min=0).masked_fill_(kept > 2, 5)
        counts <<= 1
        return grown, kept, places, torch.sum(counts, 0, out=torch.empty(()))

    assert_matches_eager(function, sample(3, 4), sample(4, dtype=torch.float64), torch.arange(3))


def test_changes_of_layout_in_place():
    def function(x):
        y, z = x + 1, x * 2
        row = y[0]
        y.t_().unsqueeze_(0)[0, 1].zero_()
        return y, row, z.resize_(2, 2), torch.empty_strided((2, 2), (5, 2)).fill_(1)

    assert_matches_eager(function, sample(3, 4))
    with pytest.raises(dh.UnsupportedError, match="cannot change the shape or strides"):
        dh.jit(lambda x: x.t_())(sample(3, 4))


def test_views_of_another_dtype_share_writes():
    def function(x, z):
        bits, halves = x.view(torch.int32), x.view(torch.int16)
        bits[0] &= 0x7FFFFFFF
        x[1] = 1.5
        z.imag.mul_(2)
        torch.view_as_complex(x)[2] = 3j
        return bits + 0, halves + 0, halves.view(torch.int64) + 0, torch.view_as_real(z) + 0

    assert_matches_eager(function, sample(3, 2), sample(3, dtype=torch.complex64))


def test_returned_views_of_another_dtype_share_memory():
    def function(x, z):
        y = x * 2
        return x.view(torch.int32)[1:], z.imag, y, torch.view_as_complex(y)

    assert_matches_eager(function, sample(3, 2), sample(3, dtype=torch.complex64))


def test_pending_conjugation_and_negation():
    def function(z):
        z.conj()[0] = 1 + 2j
        return z.conj(), z.conj() * z, z.conj().imag + 1

    compiled, z = dh.jit(function), sample(3, dtype=torch.complex64)
    for argument in (lambda: z.clone()), (lambda: z.clone().conj()):
        assert_close(compiled(argument()), function(argument()))
    doubled = dh.jit(lambda x: x * 2)
    for x in z.imag, z.conj().imag:
        assert_close(doubled(x), x * 2)


def test_the_layout_of_a_convolution_does_not_show():
    def function(x, w):
        y = torch.conv2d(x, w)
        return y, y.as_strided((5,), (2,), 1) + 0, y.permute(0, 2, 3, 1).view(-1) + 0

    x = sample(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(function, x, sample(4, 3, 2, 2))


def test_the_storage_offset_is_guarded_where_it_shows():
    compiled, a = dh.jit(lambda x: x.as_strided((2,), (1,), 3) + 0), torch.arange(8.0)
    assert compiled(a[1:6]).tolist() == compiled(a[2:7]).tolist() == [3, 4]
    with pytest.raises(dh.UnsupportedError, match="as_strided is supported only within"):
        compiled(a[4:])


def test_a_write_is_noticed_by_autograd():
    w, x = sample(3).requires_grad_(), sample(3)
    loss = (w * x).sum()
    dh.jit(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_numbers_and_sizes_that_depend_on_data():
    def function(x):
        count, picked = (x > 0).sum().item(), x[x > 0]
        best = x[:, 0].argmax()
        x[best, 1] = 0
        return (
            (picked[1:] * float(x.sum()), x.nonzero(), torch.ones(count + 1), x[best] + 0),
            (
                x.flatten()[:count].sum(),
                count * 2,
                x.max().item() > 1,
                x.equal(x.abs()),
                torch.allclose(x, -x.abs()),
                torch.tensor([1, 2]) * count,
            ),
        )

    compiled = dh.jit(function)
    for x in sample(3, 4), -sample(3, 4), -sample(3, 4).abs():
        assert_close(compiled(x.clone()), function(x.clone()))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: sorted(x), dh.TraceError, "depends on a tensor's contents"),
        (lambda x: x[x.long().sum() + 9], IndexError, "out of range"),
        (lambda x: torch.ones(x.long().sum().item() - 9), RuntimeError, "size"),
        (lambda x: x[None].expand(2, 3)[0].add_(1), dh.UnsupportedError, "`expand` made"),
        (lambda x: torch.ops.views.unknown(x), dh.UnsupportedError, "views.unknown"),
    ],
)
def test_errors_name_the_line(function, error, message):
    with pytest.raises(error, match=rf"(?s){message}.*test_views_and_writes.py:\d+"):
        dh.jit(function)(torch.ones(3))
