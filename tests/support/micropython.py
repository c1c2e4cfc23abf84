"""An emulated MicroPython board: the real interpreter, on a clock of ours and with stand-ins for a port's pins."""

import json
import subprocess

from support.emulated import Emulated
from support.tools import require
from support.wire import HARNESSES


class MicroPythonBoard(Emulated):
    """Runs the main.py in a folder, as on the port "rp2", "esp32" or "esp8266". Time passes only in `run`."""

    SUPPLY = 3.3

    def __init__(self, folder, port="rp2"):
        super().__init__()
        command = [require("micropython", "micropython"), HARNESSES / "stepped.py", port]
        self._process = subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1, stderr=subprocess.STDOUT, text=True)
        self.time, self.watchdog, self._duties, self._hertz = 0.0, False, {}, {}
        self._inputs, self._volts, self._arriving = [], [], b""
        self._hear()

    def close(self):
        self._process.kill()
        self._process.communicate()

    def receive(self, data):
        self._arriving += data

    def set_level(self, pin, level):
        self._inputs.append([pin, None if level is None else int(level)])

    def set_volts(self, pin, volts):
        self._volts.append([pin, volts])

    def duty(self, pin):
        return self._duties.get(pin)

    def pulse(self, pin):
        """The seconds that a PWM pin is high, and from one pulse to the next."""
        return self._duties[pin] / self._hertz[pin], 1 / self._hertz[pin]

    def run(self, seconds, until_line=False):
        sent, end = b"", self.time + seconds
        while self.time < end - 1e-7 and not (until_line and sent):
            alarm = max(round(1e6 * min(self._ring(), end)), round(1e6 * self.time) + 1)
            print(json.dumps([alarm, self._inputs, self._volts, self._arriving.decode()]), file=self._process.stdin)
            self._process.stdin.flush()
            self._inputs, self._volts, self._arriving = [], [], b""
            sent += self._hear()
        return sent

    def _hear(self):
        line = self._process.stdout.readline()
        assert line.startswith("["), line + self._process.stdout.read()
        now, (kind, *news) = json.loads(line)
        self.time = now / 1e6
        self.watchdog |= kind == "watchdog"
        if kind in ("pin", "pwm"):
            self._duties[news[0]], self._hertz[news[0]] = news[1], news[-1]
            self._changed(*news[:2])
        return news[0].encode() if kind == "sent" else b""
