"""An Atheris target for the Python codec and responder, with the Arduino library as a second opinion.

    pip install atheris; PYTHONPATH=tests python -m fuzz.wire CORPUS tests/fuzz/wire_scripts -max_total_time=180

An input is a script of lines, each chosen by its first byte: `-` raw bytes, `+` raw bytes and a line end, `w` a wait,
`s` a sensor's value, and anything else a sound frame, with the same sequence number (`=`), the last (`<`) or the next.
"""

import ctypes
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.firmware.player import make_responder

from qloop.drivers.firmware.qloop_board import codec, responder

HERE = Path(__file__).parent
SOURCE = Path(codec.__file__).parents[1] / "Qloop" / "src"


def arduino_library(folder):
    built = Path(folder, "board.so")
    sources = [HERE / "board.cpp", SOURCE / "Qloop.cpp"]
    subprocess.run(["g++", "-shared", "-fPIC", f"-I{HERE}", f"-I{SOURCE}", *sources, "-o", built], check=True)
    library = ctypes.CDLL(str(built))
    library.transcript.restype = ctypes.c_char_p
    return library


def transcript(script):
    sensed, applied = [0.0] * 6, [0.0, 0.0]
    board, now, sequence, replies = make_responder(responder, sensed, applied), 2**32 - 1000, 0, []
    for step in (it for it in script.split(b"\n") if len(it) > 1):
        word, data = step[:1], b""
        if word in b"-+":
            data = step[1:] + b"\n" * (word == b"+")
        elif word == b"w":
            now += 10 * step[1]
        elif word == b"s":
            sensed[step[1] % 6] = math.nan if step[-1] == 255 else (step[-1] - 50) / 2
        else:
            sequence = (sequence + {b"=": 0, b"<": -1}.get(word, 1)) & 255
            data = codec.encode(step[1:2], sequence, step[2:])
        replies += board.feed(data, now % 2**32)
        assert 0 <= applied[0] <= 100 and -1 <= applied[1] <= 1
    assert all(codec.decode(reply[:-1]) for reply in replies)
    board.poll((now + 60_000) % 2**32)
    assert applied == [0, 0.1]
    return b"".join(replies)


def check(library, script):
    for line in codec.Lines().feed(script):
        if frame := codec.decode(line):
            assert codec.encode(frame[0], frame[1], b"".join(b" " + it for it in frame[2])) == line + b"\n"
    ours, theirs = transcript(script), library.transcript(script, ctypes.c_size_t(len(script)))
    if not re.search(rb"[\d.]{8}|e[+-]?\d\d", script):  # beyond these a 32-bit float rounds otherwise
        assert ours == theirs, (ours, theirs)


def main():
    import atheris

    for module in (codec, responder):
        for owner in (module, *(it for it in vars(module).values() if isinstance(it, type))):
            for function in vars(owner).values():
                if hasattr(function, "__code__"):
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        library = arduino_library(folder)
    atheris.Setup(sys.argv, atheris.instrument_func(lambda script: check(library, script)))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
