"""Plays tests/drivers/wire/vectors.txt against a board. MicroPython runs this file too."""

SENSORS = ["hot", "cold", "c", "d", "e", "a_name_of_thirty_two_characters_"]


def play(path, board):
    """Returns how many replies were checked."""
    heard, replies = b"", 0
    with open(path) as file:
        lines = file.read().split("\n")
    for number, line in enumerate(lines, 1):
        word, _, rest = line.partition(" ")
        if word == "<":
            assert heard == rest.encode() + b"\n", (number, heard)
            heard, replies = b"", replies + 1
        assert not heard, (number, heard)
        if word == ">":
            heard = board.send(rest.encode() + b"\n")
        elif word == "=":
            outputs = board.outputs()
            assert all(abs(outputs[i] - float(it)) < 1e-6 for i, it in enumerate(rest.split())), (number, outputs)
        elif word == "sense":
            board.sense(int(rest[0]), float(rest[2:]))
        elif word in ("wait", "wrap", "reboot"):
            getattr(board, word)(*map(int, rest.split()))
    return replies


def make_responder(module, sensed, applied):
    actuators = [module.Actuator("heat", 0, 0, 100), module.Actuator("fan", 0.1, -1, 1)]
    limits = [module.Limit(0, 1, 70, 2, False), module.Limit(1, -1, 10, 1, True)]

    def write(index, value):
        applied[index] = value

    return module.Responder("vectors", SENSORS, actuators, limits, 10, lambda index: sensed[index], write)


class PythonBoard:
    """A responder whose counter wraps at `period`."""

    def __init__(self, responder, sensed, outputs, period):
        self.responder, self.outputs, self.reboot = responder, outputs, responder.restart
        self._sensed, self._period, self._now = sensed, period, 0

    def send(self, data):
        return b"".join(self.responder.feed(data, self._now))

    def sense(self, index, value):
        self._sensed[index] = value

    def wait(self, milliseconds):
        for _ in range(milliseconds):
            self._now = (self._now + 1) % self._period
            self.responder.poll(self._now)

    def wrap(self, milliseconds):
        self._now = self._period - milliseconds


if __name__ == "__main__":
    import sys

    from qloop_board import responder

    sensed, applied = [0.0] * 6, [-1, -1]
    print(play(sys.argv[1], PythonBoard(make_responder(responder, sensed, applied), sensed, lambda: applied, 1 << 30)))
