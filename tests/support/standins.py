"""Stand-ins for devices that people already own, each on a pty, with the faults of real ones to hand."""

import asyncio
import contextlib
import os
import random
import re
import select
import socket
import struct
import threading
import time
import tty


class StandIn:
    """The far end of `port`, a symlink to a pty, as in /dev/serial/by-id.

    Reading number n is 20 + n % 64 / 32 plus a tenth of Q1, so a test can tell what was really in force.
    `spoil(fault)` has `fault(reply)` stand in for the next reply that carries a reading of T1.
    With `latency`, what it says comes as through a USB adapter: on a timer, and cut wherever that happens to fall.
    """

    def __init__(self, link, deaf_for=0.0, delay=0.0, latency=0.0):
        self.port, self.delay, self.latency = str(link), delay, latency
        self._unsent, self._flush_at, self._cuts = b"", 0.0, random.Random(0)
        self.switched = []  # when Q1 changed, and to what
        self.outputs = {"Q1": 0.0, "Q2": 0.0}
        self.heard, self.commanded = [], []
        self.false_readings, self._faults = [], []
        self.mute = self.stalled = self.flooding = False
        self._count, self._buffer = 0, b""
        self._deaf_until = time.monotonic() + deaf_for
        self.plug_in()

    def plug_in(self):
        self._master, self.slave = os.openpty()
        tty.setraw(self.slave)
        os.set_blocking(self._master, False)
        os.symlink(os.ttyname(self.slave), self.port)
        self._running = True
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def unplug(self):
        if self._running:
            os.unlink(self.port)
            self._running = False
            self._thread.join()
            os.close(self._master)
            os.close(self.slave)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.unplug()

    def reboot(self, deaf_for=0.0):
        self._deaf_until = time.monotonic() + deaf_for
        self.outputs, self._buffer = dict.fromkeys(self.outputs, 0.0), b""

    def spoil(self, fault):
        self._faults.append(fault)

    def stall(self):
        """Stop taking data, with the host's buffer full."""
        self.stalled = True
        time.sleep(0.05)
        os.set_blocking(self.slave, False)
        for _ in range(5):
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(self.slave, b"\n" * 64)
            time.sleep(0.02)

    def say(self, data):
        if self.latency:
            self._unsent += data
        else:
            self._write(data)

    def temperature(self):
        self._count += 1
        if self.false_readings:
            return self.false_readings.pop(0)
        return 20 + self._count % 64 / 32 + self.outputs["Q1"] / 10

    def set(self, name, value):
        if name == "Q1" and value != self.outputs[name]:
            self.switched.append((time.monotonic(), value))
        self.outputs[name] = value
        self.commanded.append((name, value))

    def reply(self, data, has_reading=False):
        time.sleep(self.delay)
        if has_reading and self._faults:
            data = self._faults.pop(0)(data)
        if not self.mute:
            self.say(data)

    def receive(self, data):
        *lines, self._buffer = re.split(rb"[\r\n]", self._buffer + data)
        for line in filter(None, lines):
            self.heard.append(line.decode(errors="replace"))
            self.obey(self.heard[-1])

    def obey(self, line):
        """Act on one command."""

    def idle(self):
        """Called every few milliseconds."""

    def _write(self, data):
        with contextlib.suppress(BlockingIOError):
            os.write(self._master, data)

    def _flush(self):
        """All but the last few bytes, which were still on their way. What was left over goes in any case."""
        held = self._cuts.randrange(6) if len(self._unsent) > 5 else 0
        cut = len(self._unsent) - held
        self._write(self._unsent[:cut])
        self._unsent, self._flush_at = self._unsent[cut:], time.monotonic() + self.latency

    def _run(self):
        while self._running:
            if self._unsent and time.monotonic() >= self._flush_at:
                self._flush()
            ready = select.select([] if self.stalled else [self._master], [], [], 0.005)[0]
            data = os.read(self._master, 4096) if ready else b""
            if self.flooding:
                self.say(b"7" * 500)
            if time.monotonic() >= self._deaf_until:
                self.receive(data)
                self.idle()


def to_float(text):
    """As an Arduino's String.toFloat."""
    found = re.match(r"\s*[-+]?(\d+\.?\d*|\.\d+)", text)
    return float(found[0]) if found else 0.0


class StockTCLab(StandIn):
    """Firmware 2.0.1, which has no timeout: the heaters stay as they were last set."""

    def __init__(self, link, version="TCLab Firmware 2.0.1 Arduino Uno", end="\r\n", digits=3, ignores=(), **options):
        self.version, self.end, self.digits, self.ignores = version, end, digits, ignores
        self.caps = {"P1": 200.0, "P2": 100.0}
        super().__init__(link, **options)

    def obey(self, line):
        word, _, rest = line.strip().upper().partition(" ")
        if word in self.ignores:
            return
        match word:
            case "VER":
                answers = [self.version]
            case "T1":
                answers = [self.temperature()]
            case "T2":
                answers = [20.898]
            case "Q1" | "Q2":
                self.set(word, min(max(to_float(rest), 0.0), 100.0))
                answers = [self.outputs[word]]
            case "R1" | "R2":
                answers = [self.outputs["Q" + word[1]]]
            case "P1" | "P2":
                self.caps[word] = min(max(to_float(rest), 0.0), 255.0)
                answers = [self.caps[word]]
            case "SCAN":
                answers = [self.temperature(), 20.898, *self.outputs.values()]
            case _:
                self.outputs = dict.fromkeys(self.outputs, 0.0)
                answers = [{"X": "Stop", "A": "Start"}.get(word, word)]
        shown = (answer if isinstance(answer, str) else f"{answer:.{self.digits}f}" for answer in answers)
        self.reply("".join(text + self.end for text in shown).encode(), word == "T1")


class Sketch(StandIn):
    """Someone's sketch: "GET" gives "T=21.50 H=40", and "SET 50" gives `ack`. With `every`, it streams instead.

    With `uptime`, each report begins with its millis(), printed as a `long`.
    """

    def __init__(self, link, every=None, ack="OK {:g}", uptime=None, **options):
        self.uptime = uptime
        self.every, self.ack, self._next = every, ack, 0.0
        super().__init__(link, **options)

    def reboot(self, deaf_for=0.0):
        super().reboot(deaf_for)
        self.say(b"\r\nOven ready\r\n")

    def obey(self, line):
        word, _, rest = line.partition(" ")
        if word == "GET":
            self._report()
        elif word == "ID?":
            self.reply(b"Oven v1.2\r\n")
        elif word == "POWER?":
            self.reply(b"P=%.1f\r\n" % self.outputs["Q1"])
        elif word in ("SET", "FAN"):
            self.set("Q1" if word == "SET" else "Q2", to_float(rest))
            if self.ack:
                self.reply(self.ack.format(to_float(rest)).encode() + b"\r\n")

    def idle(self):
        if self.every and time.monotonic() >= self._next:
            self._next = time.monotonic() + self.every
            self._report()

    def _report(self):
        stamp = b""
        if self.uptime is not None:
            self.uptime += 10
            stamp = b"%d," % ((self.uptime + 2**31) % 2**32 - 2**31)
        self.reply(stamp + b"T=%.2f H=40\r\n" % self.temperature(), True)


def crc(data):
    value = 0xFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0xA001 if value & 1 else 0)
    return data + value.to_bytes(2, "little")


class RtuUnit(StandIn):
    """Modbus RTU unit 1, written from the specification so that its frames can be spoilt.

    Input register 0 is T1 in hundredths; holding register 0 is Q1, as is coil 0, and 9 the model number. All but T1
    are on unit `relay_unit`. The adapter `echoes` what the host sends even if the bus is `cut`, and `stray` comes
    before every frame. `busy` holds the functions whose next request gets exception 6.
    """

    def __init__(
        self, link, model=4242, functions=(1, 3, 4, 5, 6, 16), relay_unit=1, echoes=False, stray=b"", **options
    ):
        self.model, self.functions, self.relay_unit = model, functions, relay_unit
        self.echoes, self.stray, self.cut, self.busy = echoes, stray, False, []
        super().__init__(link, **options)

    def receive(self, data):
        self._buffer += data
        while len(self._buffer) >= 8:
            size = 9 + self._buffer[6] if self._buffer[1] == 16 else 8
            frame = self._buffer[:size]
            if crc(frame[:-2]) != frame:
                self._buffer = self._buffer[1:]
                continue
            self._buffer = self._buffer[size:]
            self.heard.append(frame)
            if self.echoes:
                self.say(self.stray + frame)
            if not self.cut and frame[0] == (1 if frame[1] == 4 else self.relay_unit):
                self.reply(self.stray + crc(frame[:1] + self._answer(frame)), frame[1] == 4)

    def _answer(self, frame):
        function, address = struct.unpack(">BH", frame[1:4])
        if function not in self.functions:
            return bytes([function | 0x80, 1])
        if function in self.busy:
            self.busy.remove(function)
            return bytes([function | 0x80, 6])
        if (function, address) == (1, 0):
            return bytes([1, 1, self.outputs["Q1"] > 0])
        if (function, address) == (5, 0):
            self.set("Q1", 100.0 * bool(frame[4]))
            return frame[1:6]
        if (function, address) == (4, 0):
            value = self.temperature()
            return b"\x84\4" if value != value else struct.pack(">BBh", 4, 2, round(100 * value))
        if function == 3 and address in (0, 9):
            return struct.pack(">BBH", 3, 2, self.model if address else int(self.outputs["Q1"]))
        if function in (6, 16) and address == 0:
            if (value := int.from_bytes(frame[-4:-2])) > 100:
                return bytes([function | 0x80, 3])
            self.set("Q1", float(value))
            return frame[1:6]
        return bytes([function | 0x80, 2])


class ModbusServer:
    """pymodbus's own server on loopback, with 16 of everything. `store` has each table's values."""

    def __init__(self, framer="socket", **options):
        from pymodbus import FramerType
        from pymodbus.server import ModbusTcpServer
        from pymodbus.simulator import DataType, SimData, SimDevice

        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = spare.getsockname()
        self.port = f"{'tcp' if framer == 'socket' else 'socket'}://127.0.0.1:{address[1]}"
        bits = [[SimData(0, count=16, values=False, datatype=DataType.BITS)] for _ in range(2)]
        words = [[SimData(0, count=16, values=0, datatype=DataType.REGISTERS)] for _ in range(2)]

        async def start():
            device = SimDevice(1, simdata=(*bits, *words))
            self._server = ModbusTcpServer(device, framer=FramerType(framer), address=address, **options)
            await self._server.serve_forever(background=True)

        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._await(start())

    def get(self, function, address, count=1):
        return self._await(self._server.context.async_getValues(1, function, address, count))

    def put(self, function, address, values):
        assert self._await(self._server.context.async_setValues(1, function, address, values)) is None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._await(self._server.shutdown())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)
