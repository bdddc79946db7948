"""Avro's zigzag varints, one at a time (Avro spec: Binary Encoding)."""


def encode_long(value: int) -> bytes:
    rest = (value << 1) ^ (value >> 63)
    out = bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    out.append(rest)
    return bytes(out)


def decode_long(data: bytes, position: int) -> tuple[int, int]:
    """The value and the position after it. IndexError if the data ends, or the number runs past ten bytes."""
    value = shift = 0
    while (byte := data[position]) > 0x7F:
        value |= (byte & 0x7F) << shift
        position += 1
        shift += 7
        if shift > 63:
            raise IndexError("a number runs past ten bytes")
    value |= byte << shift
    return (value >> 1) ^ -(value & 1), position + 1
