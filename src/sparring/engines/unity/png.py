"""Compressed observations: one or more RGB PNG files back to back, whose planes map to channels."""

import io
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from sparring.steps import Array

_MAX_PLANES = 4096
_MAX_PLANES_PER_CHANNEL = 12  # Unity's own sensors send at most 3.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEAD = struct.Struct(">I4s")  # length, type
_CHUNK_OVERHEAD = _CHUNK_HEAD.size + 4  # and a checksum
_HEADER = struct.Struct(">I4sII5B")  # the first chunk: its length and type, width, height, and the five below
_PLAIN_RGB = 8, 2, 0, 0, 0  # bits, colour type, compression, filter, interlace


def decode_png(data: bytes, shape: tuple[int, ...], mapping: Sequence[int]) -> Array:
    """Return the [C, H, W] uint8 image, or raise ValueError with what is wrong.

    Args:
        shape: (C, H, W) as the sensor declares it.
        mapping: for each plane its channel, or -1 to drop it. Empty if the sensor sends none.
    """
    channels, height, width = shape
    # The padding and the checks below allocate by the mapping's length and by the declared channels.
    if mapping and not channels <= len(mapping) <= min(_MAX_PLANES, _MAX_PLANES_PER_CHANNEL * channels):
        raise ValueError(f"its channel mapping has {len(mapping):,} planes for {channels:,} channels")
    most_planes = len(mapping) or channels + 2
    files = list(_split(data))
    if not files or 3 * len(files) > most_planes or (not mapping and 3 * len(files) < channels):
        raise ValueError(f"it holds {len(files)} PNG files of 3 planes each for {channels} channels")
    parts = [_planes(*file, height, width) for file in files]
    if (missing := len(mapping) - 3 * len(files)) > 0:
        # Before package 4.1.0, a stacked sensor sends too few black planes for the frames not yet seen.
        parts.insert(0, np.zeros((missing, height, width), np.uint8))
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not mapping:
        return _average(planes)[None] if channels == 1 else planes[:channels]
    if list(mapping) == list(range(channels)):
        return planes
    if {channel for channel in mapping if channel != -1} != set(range(channels)):
        raise ValueError(f"its channel mapping {list(mapping)} does not give {channels} channels")
    return np.stack([_average(planes[np.equal(mapping, channel)]) for channel in range(channels)])


def _split(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each file, and its compressed pixels. It walks the chunks: an end marker can also occur inside those."""
    start = 0
    while start < len(data):
        if not data.startswith(_SIGNATURE, start):
            raise ValueError("it is not a PNG file")
        end, kind, pixels = start + len(_SIGNATURE), b"", []
        while kind != b"IEND":
            if end + _CHUNK_OVERHEAD > len(data):
                raise ValueError("its PNG file is cut short")
            length, kind = _CHUNK_HEAD.unpack_from(data, end)
            if kind == b"IDAT":
                pixels.append(data[end + _CHUNK_HEAD.size : end + _CHUNK_HEAD.size + length])
            end += _CHUNK_OVERHEAD + length
        yield data[start:end], b"".join(pixels)
        start = end


def _planes(file: bytes, pixels: bytes, height: int, width: int) -> Array:
    """[3, H, W]. The size is checked before the pixels are read: a small file can unpack to gigabytes."""
    try:
        if file.startswith(_HEADER.pack(13, b"IHDR", width, height, *_PLAIN_RGB), len(_SIGNATURE)):
            # Opening a small file takes Pillow nearly as long as unpacking it.
            image = Image.frombytes("RGB", (width, height), pixels, "zip", "RGB")
        else:
            image = PngImageFile(io.BytesIO(file))
        if image.size == (width, height):
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)
    except (OSError, SyntaxError, ValueError, IndexError, struct.error) as error:
        raise ValueError(f"its PNG file is damaged ({error})") from error
    raise ValueError(f"its PNG is {image.width} x {image.height}, not the declared {width} x {height}")


def _average(planes: Array) -> Array:
    """[P, H, W] to [H, W], rounded to the nearest byte."""
    count = len(planes)
    return ((planes.sum(axis=0, dtype=np.uint32) + count // 2) // count).astype(np.uint8)
