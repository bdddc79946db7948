"""32-bit Murmur3 (x86, seed 0) over whole columns, a word of every value at a time. mmh3 is the plain twin."""

import mmh3
import numpy as np

from icemeta.spec.arrow.buffers import Vector, gather

# Past this length one call for the value costs less than a pass for each of its words.
_LONG_VALUE = 96


def _rotated(words: Vector, bits: int) -> Vector:
    return (words << bits) | (words >> 32 - bits)


def _scrambled(words: Vector) -> Vector:
    return _rotated(words * 0xCC9E2D51, 15) * 0x1B873593


def _mixed(state: Vector, words: Vector) -> Vector:
    mixed: Vector = _rotated(state ^ _scrambled(words), 13) * 5 + 0xE6546B64
    return mixed


def _finished(state: Vector) -> Vector:
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    finished: Vector = state ^ state >> 16
    return finished


def hash_longs(values: Vector) -> Vector:
    words = np.ascontiguousarray(values, "<i8").view("<u4")
    return _finished(_mixed(_mixed(np.zeros(len(values), np.uint32), words[0::2]), words[1::2]) ^ 8)


def hash_bytes(data: Vector, starts: Vector, lengths: Vector) -> Vector:
    """The starts ascend, as Arrow's offsets do."""
    if not len(starts):
        return np.empty(0, np.uint32)
    short = np.where(lengths > _LONG_VALUE, 0, np.maximum(lengths, 0))
    # A value's last, partial word is read whole and then masked, so there must be room behind the last value.
    padded = np.concatenate((data[starts[0] : starts[-1] + short[-1]], np.zeros(4, np.uint8)))
    at = starts - starts[0]
    state = np.zeros(len(starts), np.uint32)
    shortest = short.min()
    for done in range(0, short.max() - 3, 4):
        rows = slice(None) if done + 4 <= shortest else np.flatnonzero(short >= done + 4)
        state[rows] = _mixed(state[rows], gather(padded, at[rows] + done, "<u4"))
    masks = np.array([0, 0xFF, 0xFFFF, 0xFFFFFF], np.uint32)
    tails = gather(padded, at + (short & ~3), "<u4") & masks[short & 3]
    hashes = _finished(state ^ _scrambled(tails) ^ short.astype(np.uint32))
    long, view = np.flatnonzero(lengths > _LONG_VALUE), data.data
    spans = zip(starts[long].tolist(), lengths[long].tolist(), strict=True)
    hashes[long] = [mmh3.mmh3_32_uintdigest(view[start : start + length]) for start, length in spans]
    return hashes
