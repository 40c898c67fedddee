import collections
import enum
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.pipeline.apps import described
from tiercut import InputError, wire
from tiercut.pipeline.packing import pack, unpack
from tiercut.pipeline.values import MAX_DEPTH, Unsendable, copy_of, size_bytes

KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary(max_size=400)
DTYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.byte_string_dtypes()
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=9))
LEAVES = (
    KEYS | st.floats() | st.complex_numbers() | ARRAYS | arrays.scalar_dtypes().flatmap(arrays.from_dtype)
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS | st.tuples(KEYS), inner)
    ),
    max_leaves=12,
)


def nested(depth):
    return [nested(depth - 1)] if depth else np.int8(1)


@given(VALUES)
def test_a_value_arrives_with_its_types(value):
    size_bytes(value)
    assert described(unpack(pack(value))) == described(value)


@pytest.mark.parametrize(
    "value",
    [
        -(10**400),
        "\ud800 lone",
        np.array(["a", "long" * 200], object),
        np.array([], object),
        np.str_("text"),
        np.str_(""),
        np.bytes_(b""),
        np.arange(600).reshape(20, 30).T[::2],
        np.arange(600, dtype=">f4"),
        [np.float32(number) for number in range(5000)],
        {"tuple": [1], "array": None},
        nested(MAX_DEPTH),
    ],
    ids=lambda value: type(value).__name__,
)
def test_awkward_values_arrive_too(value):
    size_bytes(value)
    assert described(unpack(pack(value))) == described(value)


def test_a_photo_inside_a_container_is_packed_as_a_photo():
    photo = np.add.outer(np.arange(200), np.arange(300)).astype(np.uint8)[..., None].repeat(3, 2)
    assert len(pack({"photos": [photo]})) < photo.nbytes / 10


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1, 2}, "is of type set"),
        ([collections.namedtuple("Box", "x")(1)], "holds an item of type Box"),
        ({enum.IntEnum("Kind", "A").A: 1}, "of type Kind"),
        (np.ma.array([1]), "MaskedArray"),
        (np.array([None]), "array of object"),
        (np.zeros(2, "i4,i4"), "holds an array of"),
        (nested(MAX_DEPTH + 1), "nested more than 32 deep"),
    ],
)
def test_what_would_not_arrive_as_it_is_gets_refused(value, cause):
    with pytest.raises(Unsendable, match=cause):
        size_bytes(value)


@pytest.mark.parametrize(
    "layout",
    [
        {"array": ["|O", [1], "00" * 8]},
        {"array": ["i4,i4", [1], "00" * 8]},
        {"array": ["<f4", [3], "00"]},
        {"dict": [[], 1]},
        {"dict": [1]},
        [{"bytes": 0}, {"bytes": 0}],
        {"set": []},
        json.loads("[" * 100 + "]" * 100),
    ],
)
def test_a_malformed_value_is_refused(layout):
    tensors = {"layout": np.frombuffer(json.dumps(layout).encode(), np.uint8), "0": np.zeros(4, np.uint8)}
    with pytest.raises(InputError, match="malformed"):
        unpack(wire.encode(tensors))


def test_a_value_that_holds_itself_is_refused_and_never_copied():
    tree = {}
    tree["children"] = [{"parent": tree}, {"parent": tree}]
    assert copy_of(tree) is tree
    with pytest.raises(Unsendable, match="nested"):
        size_bytes(tree)
