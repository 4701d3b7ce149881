import numpy as np
import pytest

import downhaul as dh


def signal(*shape, dtype=np.complex128):
    rng = np.random.default_rng(0)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def assert_close(actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    assert abs(actual - wanted).max() <= 12 * np.finfo(wanted.dtype).eps * abs(wanted).max()


# Powers of two, mixed radices, primes that are one round, and primes that need a convolution.
@pytest.mark.parametrize("length", [1, 2, 33, 127, 131, 262, 1000, 1024, 37 * 41, 10007, 2**15 * 3])
def test_any_length(length):
    z = signal(2, length)
    assert_close(dh.jit(np.fft.fft)(z), np.fft.fft(z))


@pytest.mark.parametrize("length", [1, 2, 4, 360, 257, 262, 20000])
def test_real_round_trip(length):
    def round_trip(x):
        spectrum = np.fft.rfft(x, axis=0)
        return spectrum, np.fft.irfft(spectrum, length, axis=0)

    x = signal(length, 3, dtype=np.complex64).real
    spectrum, restored = dh.jit(round_trip)(x)
    assert_close(spectrum, np.fft.rfft(x, axis=0))
    assert_close(restored, x)


def test_batch_stays_symbolic():
    transform, before = dh.jit(np.fft.ifft, dynamic=True), dh.stats()["compiles"]
    for batch in (3, 8, 21):
        assert_close(transform(signal(batch, 96)), np.fft.ifft(signal(batch, 96)))
    assert dh.stats()["compiles"] == before + 1


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda z: np.fft.fft(z, 0), ValueError),
        (lambda z: np.fft.irfft(z[:1]), ValueError),
        (lambda z: np.fft.fft(z, norm="none"), ValueError),
        (lambda z: np.fft.fftn(z, (2, 2), (0,)), ValueError),
        (lambda z: np.fft.fftfreq(2.5), ValueError),
        (lambda z: np.fft.rfft(z), TypeError),
        (lambda z: np.fft.fft2(z), IndexError),
    ],
)
def test_errors_are_those_of_eager(function, error):
    for each in (function, dh.jit(function)):
        with pytest.raises(error):
            each(signal(4))
