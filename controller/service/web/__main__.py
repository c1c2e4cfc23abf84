"""The HTTP process's entry point. `front.py` starts it and describes the messages."""

import os
import sys

from qloop.controller.service.web.line import Line

incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
# On Windows, importing numpy looks at standard input, and waits for as long as a thread is reading that pipe.
with open(os.devnull, "rb") as nothing:
    os.dup2(nothing.fileno(), 0)
sys.stdout = sys.stderr
line = Line(incoming, outgoing)  # from here on we end when the service does

from qloop.controller.service.web.server import run  # noqa: E402

run(line)
