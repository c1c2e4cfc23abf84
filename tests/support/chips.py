"""Models of sensors at their pins, from their data sheets, each at the least forgiving end of its timings."""

import math
import struct


def crc8(data):
    """Maxim's, as the shift register of the data sheet."""
    register = 0
    for bit in _bits(data):
        register = register >> 1 ^ (0x8C if (register ^ bit) & 1 else 0)
    return register


def _bits(data):
    return [byte >> bit & 1 for byte in data for bit in range(8)]


class Probe:
    """A DS18B20. The next `noisy` scratchpads that it sends have a wrong bit."""

    def __init__(self, celsius, serial=1):
        self.celsius, self.noisy, self.conversions, self.browns_out = celsius, 0, 0, False
        self.rom = b"\x28" + serial.to_bytes(6, "little")
        self.rom += bytes([crc8(self.rom)])
        self.power_on()

    def power_on(self):
        self._sixteenths, self._settings = 85 * 16, b"\x4b\x46\x1f"  # its last owner left it at nine bits

    def talk(self, board):
        """Yields what it puts on the line in each slot after a reset, and is sent what the board wrote."""
        if (yield from self._take(1)) == b"\xcc" or (yield from self._take(8)) == self.rom:
            command = yield from self._take(1)
            if command == b"\x4e":
                self._settings = yield from self._take(3)
            elif command == b"\x44":
                board.later(750_000, self._converted)
            elif command == b"\xbe":
                pad = struct.pack("<h3s", self._sixteenths, self._settings) + b"\xff\x0c\x10"
                bits = _bits(pad + bytes([crc8(pad)]))
                bits[5] ^= self.noisy > 0
                self.noisy -= self.noisy > 0
                for bit in bits:  # noqa: UP028
                    yield bit
        while True:
            yield 1

    def _converted(self):
        self.conversions += 1
        self._sixteenths = round(self.celsius * 16) & -(8 >> (self._settings[2] >> 5))
        if self.browns_out:
            self.power_on()

    @staticmethod
    def _take(count):
        value = 0
        for bit in range(8 * count):
            value |= (yield 1) << bit
        return value.to_bytes(count, "little")


class OneWire:
    """A bus with its pull-up. `violations` are the slots whose timing no probe need understand."""

    def __init__(self, board, pin, *probes):
        self.probes, self.violations = list(probes), []
        self._board, self._pin, self._talks, self._fell, self._stuck = board, pin, {}, None, False
        board.set_level(pin, 1)
        board.watch(pin, self._changed)

    def unplug(self):
        self.probes.clear()
        self._talks.clear()

    def short(self):
        self._stuck = True
        self._board.set_level(self._pin, 0)

    def _hold(self, microseconds):
        self._board.set_level(self._pin, 0)
        self._board.later(microseconds, lambda: self._board.set_level(self._pin, not self._stuck))

    def _changed(self, level):
        now = self._board.time * 1e6
        if level == 0:
            if self._fell is not None and now - self._fell < 61:
                self.violations.append(("slot", now - self._fell))
            self._fell = now
            if not all(self._talks.values()):
                self._hold(15)
        elif level == 1:
            self.violations.append("driven high")
        elif (low := now - self._fell) >= 480:
            self._talks = {talk: next(talk) for talk in (probe.talk(self._board) for probe in self.probes)}
            if self.probes:
                self._board.later(60, lambda: self._hold(15))
        elif 1 <= low <= 15 or 60 <= low <= 120:
            self._talks = {talk: talk.send(int(low <= 15)) for talk in self._talks}
        else:
            self.violations.append(("low", low))


class Max6675:
    """A conversion begins when `cs` rises, and is lost if it falls too soon."""

    BITS, SECONDS = 16, 0.22

    def __init__(self, board, sck, cs, so, celsius):
        self.celsius, self.open, self.plugged, self.powered = celsius, False, True, True
        self._board, self._so, self._began, self._bit, self._result = board, so, board.time, None, 0
        board.watch(cs, self._select)
        board.watch(sck, self._clock)

    def unplug(self):
        self.plugged = False

    def word(self):
        return min(max(round(self.celsius * 4), 0), 4095) << 3 | self.open << 2 | 1  # bit 0 floats

    def _select(self, level):
        if level == 0:
            if self._board.time - self._began >= self.SECONDS:
                self._result = self.word()
            self._bit = self.BITS
            self._clock(0)
        elif self._bit is not None:
            self._began, self._bit = self._board.time, None
            self._board.set_level(self._so, None)

    def _clock(self, level):
        if level == 0 and self._bit:
            self._bit -= 1
            self._board.set_level(self._so, self._result >> self._bit & self.powered if self.plugged else None)


class Max31855(Max6675):
    BITS, SECONDS = 32, 0.1

    def word(self):
        return (round(self.celsius * 4) & 0x3FFF) << 18 | self.open * 0x10001 | 25 * 16 << 4


class Dht22:
    """`asked` has the times of the start signals."""

    def __init__(self, board, pin, celsius, humidity):
        self.celsius, self.humidity, self.plugged, self.noisy, self.asked = celsius, humidity, True, False, []
        self._board, self._pin, self._fell = board, pin, None
        board.set_level(pin, 1)
        board.watch(pin, self._changed)

    def unplug(self):
        self.plugged = False

    def _changed(self, level):
        now = self._board.time
        if level == 0:
            self._fell = now
            self.asked.append(now)
        elif self.plugged and now > 1 and 0.001 <= now - self._fell <= 0.02:
            data = struct.pack(
                ">HH", round(self.humidity * 10), round(abs(self.celsius) * 10) | (self.celsius < 0) << 15
            )
            data += bytes([sum(data) + self.noisy & 255])
            widths = [20, 80, 80]
            for bit in (byte >> bit & 1 for byte in data for bit in range(7, -1, -1)):
                widths += [48, 68 if bit else 30]
            for index, _ in enumerate([*widths, 50]):
                when = sum([*widths, 50][: index + 1])
                self._board.later(when, lambda level=index % 2: self._board.set_level(self._pin, level))


class Hcsr04:
    """With `metres` None, nothing is in its range."""

    def __init__(self, board, trigger, echo, metres):
        self.metres, self.plugged, self.asked = metres, True, []
        self._board, self._echo, self._rose = board, echo, None
        board.set_level(echo, 0)
        board.watch(trigger, self._changed)

    def unplug(self):
        self.plugged = False
        self._set(0)

    def _set(self, level):
        self._board.set_level(self._echo, level if self.plugged else None)

    def _changed(self, level):
        now = self._board.time
        if level == 1:
            self._rose = now
        elif self._rose is not None and now - self._rose >= 10e-6:
            self.asked.append(now)
            self._board.later(450, lambda: self._set(1))
            self._board.later(450 + (38_000 if self.metres is None else self.metres / 171.5e-6), lambda: self._set(0))


class Thermistor:
    """To ground, under a resistor to the supply."""

    def __init__(self, board, channel, r25, beta, series, celsius):
        self._board, self._channel, self._values = board, channel, (r25, beta, series)
        self.set(celsius)

    def set(self, celsius):
        r25, beta, series = self._values
        ohms = r25 * math.exp(beta / (celsius + 273.15) - beta / 298.15)
        self._board.set_volts(self._channel, self._board.SUPPLY * ohms / (ohms + series))

    def unplug(self):
        self._board.set_volts(self._channel, self._board.SUPPLY)


class Quadrature:
    """An encoder with open collectors: it only ever pulls a line low."""

    def __init__(self, board, a, b):
        self.count, self.loose = 0, set()
        self._board, self._pins, self._goal = board, (a, b), 0
        self._step(0)

    def unplug(self):
        self.loose = set(self._pins)
        self._step(0)

    def turn_to(self, count, seconds):
        """At an even speed, from where the last turn ends."""
        steps, self._goal = count - self._goal, count
        for index in range(abs(steps)):
            self._board.later(1e6 * seconds * (index + 0.5) / abs(steps), lambda: self._step(1 if steps > 0 else -1))

    def _step(self, step):
        self.count += step
        for pin, high in zip(self._pins, ((0, 0), (1, 0), (1, 1), (0, 1))[self.count % 4], strict=True):
            self._board.set_level(pin, None if high or pin in self.loose else 0)
