"""Pixels: planar bytes as they are, or as what a prediction from their neighbours gets wrong."""

import math
from typing import Any

import numpy as np

from tiercut.compiled import compilable, kernel
from tiercut.wire.chunks import ZSTD_MBPS, pack_chunk, unpack_chunk
from tiercut.wire.images import from_planar, layout_of, read_layout, to_planar
from tiercut.wire.reader import Array, Pieces, Reader, malformed, read_only
from tiercut.wire.words import pack_words, unpack_words

PLAIN, PREDICTED = b"\x00", b"\x01"

PREDICTION_PAYS_BELOW_MBPS = ZSTD_MBPS / 3
MID_GREY = np.uint8(128)  # keeps a small negative difference next to a small positive one


def pack_image(image: Array, link_mbps: float) -> Pieces:
    layout = layout_of(image.shape)
    return [bytes([layout]), *pack_pixels(to_planar(image, layout), link_mbps)]


def unpack_image(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    layout, planar = read_layout(reader, shape)
    return from_planar(unpack_pixels(reader, planar), layout)


def pack_pixels(pixels: Array, link_mbps: float) -> Pieces:
    if pixels.shape[2] == 1 or link_mbps > PREDICTION_PAYS_BELOW_MBPS:
        return [PLAIN, *pack_words(pixels, link_mbps)]
    pieces: Pieces = [PREDICTED]
    for channel in range(pixels.shape[1]):
        planes = pixels[:, channel]
        if _follows_previous(channel):
            planes = planes - pixels[:, channel - 1] + MID_GREY
        errors = np.empty(planes.shape, np.uint8)
        _subtract_predictions(read_only(np.ascontiguousarray(planes)), errors)
        pieces += pack_chunk(errors, link_mbps)
    return pieces


def unpack_pixels(reader: Reader, shape: tuple[int, ...]) -> Array:
    kind = reader.take(1)
    if kind == PLAIN:
        return unpack_words(reader, math.prod(shape), np.dtype(np.uint8)).reshape(shape)
    if kind == PREDICTED:
        return _unpack_predicted(reader, *shape)
    raise malformed(f"pixels kind {kind[0]} is unknown")


def _unpack_predicted(reader: Reader, batch: int, channels: int, rows: int, columns: int) -> Array:
    errors = [unpack_chunk(reader, batch * rows * columns) for _ in range(channels)]
    pixels = np.stack([channel.reshape(batch, rows, columns) for channel in errors], axis=1)
    _add_predictions(pixels.reshape(-1, rows, columns))
    for channel in filter(_follows_previous, range(channels)):
        pixels[:, channel] += pixels[:, channel - 1] - MID_GREY
    return pixels


def _follows_previous(channel: int) -> bool:
    """Colours rise and fall together. A fourth channel is alpha or depth, which does not."""
    return channel in (1, 2)


@compilable
def _predict(left: Any, above: Any, corner: Any) -> Any:
    """The median edge detector of JPEG-LS: the gradient's guess, kept between the two neighbours."""
    # Written so that as little as possible waits for `left`, the pixel that was just decoded.
    return left + above - min(max(left, min(above, corner)), max(above, corner))


@kernel
def _subtract_predictions(planes: Array, errors: Array) -> None:
    outside = np.zeros(planes.shape[2], np.uint8)
    for plane in range(planes.shape[0]):
        for row in range(planes.shape[1]):
            here, wrong = planes[plane, row], errors[plane, row]
            above = planes[plane, row - 1] if row else outside
            wrong[0] = here[0] - above[0]
            for left in range(len(here) - 1):
                guess = _predict(np.int16(here[left]), np.int16(above[left + 1]), np.int16(above[left]))
                wrong[left + 1] = here[left + 1] - guess


@kernel
def _add_predictions(planes: Array) -> None:
    """In place: errors in, pixels out. A pixel waits for its left neighbour, so two rows take turns."""
    count, rows, columns = planes.shape
    outside, spare = np.zeros(columns, np.uint8), np.zeros(columns, np.uint8)
    for plane in range(count):
        for row in range(0, rows, 2):
            above = planes[plane, row - 1] if row else outside
            upper, lower = planes[plane, row], planes[plane, row + 1] if row + 1 < rows else spare
            corner = upper_left = lower_left = np.int64(0)
            for column in range(columns):
                pixel = (upper[column] + _predict(upper_left, np.int64(above[column]), corner)) & 255
                lower_left = (lower[column] + _predict(lower_left, pixel, upper_left)) & 255
                upper[column], lower[column] = pixel, lower_left
                corner, upper_left = np.int64(above[column]), pixel
