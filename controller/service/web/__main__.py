"""The HTTP process's entry point. `front.py` starts it and describes the messages."""

import os
import sys

from qloop.controller.service.web.line import Line

line = Line(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))  # from here on we end when the service does
sys.stdout = sys.stderr

from qloop.controller.service.web.server import run  # noqa: E402

run(line)
