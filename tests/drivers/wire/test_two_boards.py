"""The Arduino library, built for the host, against the Python responder and Python's own formatting."""

import ctypes

import numpy as np
import pytest
from fuzz import wire
from hypothesis import given
from hypothesis import strategies as st
from support.tools import require

words = st.sampled_from([b"0", b"1", b"5", b"0.1", b"100", b"-1", b"@1", b"@", b"1e", b".", b"+.5e1", b"nan", b""])
requests = st.builds(
    lambda order, kind, fields: order + kind + b"".join(b" " + it for it in fields),
    st.sampled_from([b">", b">", b"=", b"<"]),
    st.sampled_from([b"H", b"N", b"S", b"S", b"R", b"K", b"P", b"Z", b"X"]),
    st.lists(words, max_size=3),
)
events = st.builds(bytes.__add__, st.sampled_from([b"w", b"s", b"-", b"+"]), st.binary(min_size=1, max_size=3))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require("g++", "g++")
    return wire.arduino_library(tmp_path_factory.mktemp("native"))


@given(st.lists(requests | events, max_size=30))
def test_they_answer_alike(library, steps):
    wire.check(library, b"\n".join([b">H 500 1", *steps]))


@pytest.mark.parametrize("script", sorted((wire.HERE / "wire_scripts").iterdir()), ids=lambda path: path.name)
def test_the_fuzzers_scripts(library, script):
    assert wire.transcript(script.read_bytes())
    wire.check(library, script.read_bytes())


def test_floats_are_written_to_six_digits(library):
    def written(value):
        text = ctypes.create_string_buffer(13)
        library.formatted(ctypes.c_float(value), text)
        return text.value

    rng = np.random.default_rng(0)
    for value in rng.integers(0, 2**32, 5000, np.uint32).view(np.float32).tolist():
        assert float(written(value)) == pytest.approx(value, rel=6e-6, abs=0, nan_ok=True)
    for value in (rng.integers(-999_999, 10**6, 5000) * 10.0 ** rng.integers(-12, 8, 5000)).tolist():
        assert written(value) == b"%.6g" % value
