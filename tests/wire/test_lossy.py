import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.wire.samples import activations, normalised, picture
from tiercut.wire import Encoding, decode, encode

LOSSY = [Encoding.FLOAT16, Encoding.INT8, Encoding.JPEG, Encoding.INT6]


def through(encoding, array):
    payload = encode({"x": array}, encoding)
    back = decode(payload)["x"]
    assert (back.dtype, back.shape, back.flags.writeable) == (array.dtype, array.shape, True)
    return back, len(payload)


def resized_as_floats():
    return normalised(picture()) + activations((1, 3, 33, 40)) / 100


def test_float16_rounds_as_numpy_does():
    back, size = through(Encoding.FLOAT16, activations())
    assert np.array_equal(back, activations().astype(np.float16))
    assert size < 0.6 * through(Encoding.LOSSLESS, activations())[1]


@given(
    st.sampled_from(
        [((2, 16, 9, 9), 1), ((1, 50, 48), 2), ((1, 9, 9, 32), 3), ((1, 6, 400), 1), ((64, 40), 1)]
    ),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 99),
)
def test_int8_errs_by_each_channels_own_size_and_keeps_zeros(case, dtype, seed):
    (shape, axis), random = case, np.random.default_rng(seed)
    others = tuple(k for k in range(len(shape)) if k != axis)
    scales = np.expand_dims(random.permutation(np.logspace(-6, 6, shape[axis])), others)
    array = (random.normal(size=shape) * scales * (random.random(shape) < 0.7)).astype(dtype)
    back, size = through(Encoding.INT8, array)
    assert np.all(np.abs(back - array) <= np.abs(array).max(others, keepdims=True) / 224)
    assert np.all(back[array == 0] == 0)
    assert size < array.size * 1.1


def test_int6_is_four_times_coarser_than_int8_and_smaller():
    array = activations()
    back, size = through(Encoding.INT6, array)
    shares = np.abs(back - array) / array.max()
    assert 1 / 200 < shares.max() <= 1 / 55
    assert np.all(back[array == 0] == 0)
    assert size < 0.85 * through(Encoding.INT8, array)[1]


def test_int8_takes_a_dead_channel_and_half_precision():
    array = activations(dtype=np.float16)
    array[:, 3] = 0
    back, _ = through(Encoding.INT8, array)
    assert 0 < np.abs(back - array).max() < array.max() / 200
    assert not back[:, 3].any()


@pytest.mark.parametrize(
    "image",
    [
        normalised(picture(batch=2, rows=96, columns=64)),
        normalised(picture(rows=96, columns=64)).transpose(0, 2, 3, 1),
        picture(rows=96, columns=64)[0].transpose(1, 2, 0),
        picture(channels=1, rows=96, columns=64) / 255,
    ],
)
def test_jpeg_keeps_the_picture(image):
    back, size = through(Encoding.JPEG, image)
    assert 0 < np.abs(back.astype(float) - image).mean() < 0.01 * np.ptp(image)
    assert size < through(Encoding.LOSSLESS, image)[1]


@pytest.mark.parametrize("encoding", LOSSY)
@pytest.mark.parametrize("intruder", [np.nan, np.inf, -np.inf, 3e38])
def test_values_out_of_range_go_losslessly(encoding, intruder):
    array = resized_as_floats()
    assert through(encoding, array)[0].tobytes() != array.tobytes()
    array[0, 1, 2, 3] = intruder
    assert through(encoding, array)[0].tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("encoding", "array"),
    [
        *((encoding, np.arange(5000).reshape(1, 1, 50, 100)) for encoding in LOSSY),
        *((encoding, activations((1, 1000))) for encoding in LOSSY),
        (Encoding.FLOAT16, activations() * 1e-7),
        (Encoding.INT8, activations() * 1e-38),
        (Encoding.FLOAT16, normalised(picture())),
        (Encoding.INT8, normalised(picture())),
        (Encoding.JPEG, activations()),
        (Encoding.JPEG, activations((1, 50, 48))[0]),
        (Encoding.JPEG, picture(channels=1)),
    ],
)
def test_what_an_encoding_does_not_suit_goes_losslessly(encoding, array):
    assert through(encoding, array)[0].tobytes() == array.tobytes()
