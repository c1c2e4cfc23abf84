import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qloop.drivers.firmware.qloop_board.codec import LONGEST, Lines, decode, encode, field
from qloop.drivers.precision import quantise

kinds = st.sampled_from([b"S", b"r", b"!", b"H"])
frames = st.tuples(kinds, st.integers(0, 255), st.lists(st.floats(width=32).map(field), max_size=4))


def line_of(frame):
    return encode(frame[0], frame[1], b"".join(frame[2]))


def meaning(frame):
    return frame[0], frame[1], [it[1:] for it in frame[2]]


def frames_in(*pieces):
    lines = Lines()
    return [frame for piece in pieces for line in lines.feed(piece) if (frame := decode(line))]


def test_a_frame_is_as_the_specification_shows():
    assert encode(b"123456", 0x78, b"9").endswith(b"#29b1\n")  # the published check value of CRC-16/CCITT-FALSE


@given(st.lists(st.tuples(st.binary(max_size=100), frames), max_size=5), st.lists(st.integers(0, 800)))
def test_frames_survive_any_junk_and_any_split(parts, cuts):
    stream = b"".join(junk + b"\n" + line_of(frame) for junk, frame in parts)
    edges = [0, *sorted(cuts), None]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    assert frames_in(*pieces) == [meaning(frame) for _, frame in parts]


@given(frames, st.integers(0, 255))
def test_no_changed_lost_or_added_byte_makes_a_false_frame(frame, byte):
    line, other = line_of(frame), bytes([byte])
    for at in range(len(line)):
        for spoilt in (line[:at] + other + line[at + 1 :], line[:at] + line[at + 1 :], line[:at] + other + line[at:]):
            assert frames_in(spoilt + b"\n") in ([], [meaning(frame)])
        assert frames_in(line[:at] + b"\n") == ([meaning(frame)] if at == len(line) - 1 else [])


def test_a_lost_digit_that_the_crc_misses_is_caught_by_the_mark():
    def crc(number):
        return encode(b"r", 1, b" " + number)[-5:]

    number = next(it for it in (b"%d" % n for n in range(10, 10**6)) if crc(it) == crc(it[:-1]))
    assert frames_in(encode(b"r", 1, b" " + number).replace(number, number[:-1])) == []


@given(st.binary(max_size=300))
def test_any_bytes_are_no_frame(data):
    assert frames_in(data, b"\n") == []


def test_an_endless_line_is_dropped_whole_and_takes_no_memory():
    lines, sound = Lines(), encode(b"K", 1)
    for _ in range(100):
        assert lines.feed(b"x" * 1000) == []
    assert len(lines._rest) <= LONGEST + 1
    assert lines.feed(sound + sound) == [sound[:-1]]


@given(st.floats())
def test_the_wire_carries_a_quantised_value_exactly(value):
    carried = float(field(quantise(value)))
    assert len(field(value)) <= 14
    assert math.isnan(carried) if math.isnan(value) else carried == quantise(value)


@pytest.mark.parametrize("fields", [b" \x1b[2J", b" \xff", b" a*b", b" " + b"1" * 55])
def test_a_sound_crc_does_not_excuse_a_bad_body(fields):
    assert decode(encode(b"r", 1, fields)[:-1]) is None
