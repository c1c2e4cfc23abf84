"""Users' own drivers. Any object with `act` and `observe` will do; this makes it keep the promises of a `Device`."""

import contextlib
import inspect
import math
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from qloop.drivers.clock import RealClock
from qloop.drivers.device import TASK, Device
from qloop.drivers.errors import DeviceError, Glitch, InputError, QloopError, suggest
from qloop.drivers.plugins import load_class
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.transport.scaling import raw_output, reading_of

NEVER = 3  # a sensor that is absent from the first so many readings is misnamed


class CustomDevice(Device):
    """An exception in the user's code becomes a `DeviceError` that names its line, once the outputs are safe."""

    def __init__(self, driver: Any, spec: DeviceSpec) -> None:
        self.driver, self._spec = driver, spec
        self.identity = str(getattr(driver, "identity", type(driver).__name__))
        self.clock = driver.clock if _is_clock(getattr(driver, "clock", None)) else RealClock()
        self.simulated = getattr(driver, "simulated", False) is True
        self._begun = self._closed = False
        self._unseen, self._looks = set(spec.sensors), 0
        try:
            _require_methods(driver)
            self.act(spec.safe)
        except BaseException:
            self.close()
            raise

    def reset(self) -> None:
        self.act(self._spec.safe)
        self._begun = True
        self._call("reset")
        self.act(self._spec.safe)

    def act(self, outputs: Mapping[str, float]) -> None:
        self._call("act", self._raw(outputs))

    def observe(self) -> Mapping[str, float]:
        sensors, shown = self._spec.sensors, self._call("observe")
        if shown is None:
            shown = {}
        elif not isinstance(shown, Mapping):
            if len(sensors) > 1 or math.isnan(_number(shown)):
                example = ", ".join(f'"{name}": 21.5' for name in sensors)
                raise self._fail(InputError(f"{self._name('observe')} returned {shown!r:.60}; return {{{example}}}"))
            shown = dict.fromkeys(sensors, shown)
        if self._unseen:
            self._unseen, self._looks = self._unseen.difference(shown), self._looks + 1
            for name in sorted(self._unseen) if self._looks >= NEVER else ():
                cure = suggest(name, map(str, shown)) if shown else "return a dict of readings by name"
                raise self._fail(InputError(f"sensors.{name}: {self._name('observe')} gives no such reading; {cure}"))
        for key in TASK:
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                if not callable(value := getattr(self.driver, key)):
                    setattr(self, key, type(getattr(Device, key))(value))
        return {name: reading_of(sensor, _number(shown.get(name))) for name, sensor in sensors.items()}

    def keep_alive(self) -> None:
        self._call("keep_alive")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            try:
                self._try_safe()
            finally:
                with contextlib.suppress(Exception, SystemExit):
                    self.driver.close()

    def _call(self, method: str, *arguments: object) -> Any:
        if self._closed:
            raise DeviceError(f"{self.identity} is closed")
        try:
            if not callable(function := getattr(self.driver, method, None)):
                return None
            try:
                return function(*arguments)
            except AttributeError:
                # `reset` may move the device, so it is put off; but some classes set their attributes there.
                if self._begun or not hasattr(self.driver, "reset"):
                    raise
                self._begun = True
                self.driver.reset()
                return function(*arguments)
        except Glitch:
            raise
        except QloopError as error:
            raise self._fail(error) from None
        except (Exception, SystemExit) as error:
            text = _describe(self._name(method), error, type(self.driver))
            if isinstance(error, KeyError) and method == "act":
                text += f"; the rig's actuators are {', '.join(self._spec.actuators)}"
            raise self._fail(DeviceError(text)) from error

    def _fail(self, error: QloopError) -> QloopError:
        self._try_safe()
        return error

    def _try_safe(self) -> None:
        with contextlib.suppress(Exception, SystemExit):
            self.driver.act(self._raw(self._spec.safe))

    def _raw(self, outputs: Mapping[str, float]) -> dict[str, float]:
        return {name: raw_output(actuator, outputs[name]) for name, actuator in self._spec.actuators.items()}

    def _name(self, method: str) -> str:
        return f"{type(self.driver).__name__}.{method}()"


def open_custom(spec: DeviceSpec) -> Device:
    """Build the class that the rig names."""
    kind = load_class(spec.options.driver, spec.folder)
    _require_methods(kind)
    arguments, keywords = _arguments(kind, spec)
    try:
        driver = kind(*arguments, **keywords)
    except QloopError:
        raise
    except (Exception, SystemExit) as error:
        raise DeviceError(_describe(f"{kind.__name__}()", error, kind)) from error
    return CustomDevice(driver, spec)


def _arguments(kind: Callable[..., Any], spec: DeviceSpec) -> tuple[tuple[DeviceSpec, ...], dict[str, Any]]:
    """`params` by name, and `port`, `baud` and `spec` for a constructor that has parameters of those names."""
    signature = inspect.signature(kind)
    wanted = signature.parameters
    takes_any = any(it.kind is it.VAR_KEYWORD for it in wanted.values())
    offered: dict[str, Any] = {"spec": spec, "port": spec.options.port}
    if "baud" in spec.options.model_fields_set or ("baud" in wanted and wanted["baud"].default is signature.empty):
        offered["baud"] = spec.options.baud
    keywords = {key: value for key, value in offered.items() if key in wanted and value is not None}
    lacking = [
        key
        for key, it in wanted.items()
        if it.default is it.empty and it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
        if key not in keywords and key not in spec.options.params
    ]
    # Like the built-in drivers, a subclass of Device may take the spec first, under any name.
    by_place = isinstance(kind, type) and issubclass(kind, Device) and lacking[:1] == list(wanted)[:1] != ["port"]
    arguments = (spec,) if by_place and lacking and "spec" not in wanted else ()
    for key, value in spec.options.params.items():
        if key in wanted or takes_any:
            keywords[key] = value
        elif not arguments and "spec" not in wanted:
            raise InputError(f"device.params.{key}: {kind.__name__}() has no such parameter; {suggest(key, wanted)}")
    for key in lacking[len(arguments) :]:
        cure = "give --port, or set device.port" if key == "port" else f"add params = {{ {key} = ... }} to [device]"
        raise InputError(f"{kind.__name__}() needs '{key}'; {cure}")
    return arguments, keywords


def _require_methods(driver: Any) -> None:
    name = (driver if isinstance(driver, type) else type(driver)).__name__
    for method in ("act", "observe"):
        if not callable(function := getattr(driver, method, None)):
            plant = "; with step and read it is a plant, and belongs in [sim]" if hasattr(driver, "step") else ""
            raise InputError(f"{name} has no method '{method}'; a driver needs act(outputs) and observe(){plant}")
        if inspect.iscoroutinefunction(function):
            raise InputError(f"{name}.{method}() is async, so calling it would do nothing; make it a plain method")


def _is_clock(thing: object) -> bool:
    return all(hasattr(thing, name) for name in ("virtual", "now", "sleep_until"))


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _describe(call: str, error: BaseException, kind: type) -> str:
    """The error, and the last line of the user's own module that it passed through."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == kind.__module__
    ]
    return f"the driver failed in {call}{''.join(places[-1:])}: {type(error).__name__}: {error}"
