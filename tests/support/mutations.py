"""Random damage to bytes, JSON and text of our own making, and the one way in which it may be refused."""

import copy
import json
import zlib
from contextlib import contextmanager
from random import Random

from hypothesis import strategies as st

from icemeta import IcemetaError
from icemeta.avro.container import Block, read_container, write_container
from icemeta.avro.varint import encode_long
from tests.support.manifests import with_foreign_sync

randoms = st.integers(0, 2**32).map(Random)
"""A test draws one generator and does several rounds with it, which is far quicker than drawing each choice."""

NUMBERS = [0, 1, -1, 2, 3, 63, 64, -64, 1000, 99_999, 2**31 - 1, 2**31, -(2**31) - 1, 2**40, 2**63 - 1, -(2**63)]
WORDS = [
    *("", " ", "x", "main", "a.b", "\0", "é" * 300, "-1", "1e999", "٣", "²", "9" * 5000, "NaN", "null"),
    *("int", "long", "float", "string", "bytes", "boolean", "uuid", "date", "timestamp_ns", "unknown", "variant"),
    *("fixed[0]", "fixed[99999999999]", "decimal(0,0)", "decimal(39,2)", "decimal(3,5)", "geometry()"),
    *("bucket[0]", "bucket[-1]", "truncate[0]", f"truncate[{'9' * 5000}]", "void", "hour", "zorder"),
    *("struct", "list", "map", "record", "array", "fixed", "enum", "tag", "branch"),
]
JSON_VALUES = [
    None,
    True,
    False,
    1.5,
    1e300,
    2**64 - 1,
    [],
    {},
    [[]],
    [None],
    [1],
    ["x"],
    {"a": None},
    *NUMBERS,
    *WORDS,
]


@contextmanager
def refusal(*names):
    """Lets the block end normally, or with an error of ours that has one of the names, which it then lists."""
    errors = []
    try:
        yield errors
    except IcemetaError as error:
        assert not names or any(name in str(error) for name in names), f"{error!r} names none of {names}"
        errors.append(error)


def damaged_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at, other, size = random.randrange(len(data) + 1), random.randrange(len(data) + 1), random.choice([1, 2, 9, 70])
        match random.randrange(7):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 2:
                data[at : at + 1] = encode_long(random.choice(NUMBERS))
            case 3:
                data[at : at + size] = random.choice([b"\0" * size, b"\xff" * size, random.randbytes(size)])
            case 4:
                data[at:at] = data[other : other + size]
            case 5:
                del data[at : at + size]
            case 6:
                del data[at:]
    return bytes(data)


def places(node):
    """Each container in a JSON value with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def damaged_json(value, random):
    holder = [copy.deepcopy(value)]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        found = list(places(holder))
        (owner, key), (donor, donor_key) = random.choice(found), random.choice(found)
        alike = [each[place] for each, place in found if type(each[place]) is type(owner[key])]
        match random.randrange(7):
            case 0 if owner is not holder:
                del owner[key]
            case 1:
                owner[key] = copy.deepcopy(donor[donor_key])
            case 2:
                owner[key] = copy.deepcopy(random.choice(alike))
            case 3 if isinstance(owner, list):
                owner.append(copy.deepcopy(owner[key]))
            case 4 if isinstance(owner[key], int | str):
                owner[key] = random.choice(WORDS if isinstance(owner[key], str) else NUMBERS)
            case _:
                owner[key] = copy.deepcopy(random.choice(JSON_VALUES))
    return holder[0]


def damaged_inside(data, random):
    """A file whose container is sound, as a faulty writer would leave it: the damage is in its schema or records."""
    opened = read_container(data, "original")
    schema_json, blocks = opened.schema_json, [Block(count, records) for count, records in opened.inflated()]
    place = random.randrange(len(blocks))
    count, records = blocks[place]
    match random.randrange(8):
        case 0 | 1:
            schema_json = json.dumps(damaged_json(json.loads(schema_json), random)).encode()
        case 2:
            blocks[place] = Block(random.choice([0, count - 1, count + 1, 2**31 - 1, 2**62]), records)
        case 3 | 4 | 5:  # the same length keeps most records decodable, so that the readers can disagree
            at = random.randrange(len(records))
            blocks[place] = Block(count, records[:at] + random.randbytes(1) + records[at + 1 :])
        case _:
            blocks[place] = Block(count, damaged_bytes(records, random))
    deflated = [Block(count, zlib.compress(records, 1, -15)) for count, records in blocks]
    return with_foreign_sync(write_container(schema_json, "deflate", opened.metadata, deflated))
