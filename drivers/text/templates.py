"""Command templates and reply patterns: literal text with {name} for a number. No I/O.

Patterns are not regular expressions, so that none can take exponential time: each * stops at the first place where
the text after it fits, and never tries another.
"""

import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal

from qloop.drivers.errors import InputError, suggest
from qloop.drivers.precision import quantise

MOST_DECIMALS = 15  # a thousandth of a picoampere
_FIELD = re.compile(r"\{([A-Za-z]\w*)(?::([^{}]*))?\}", re.ASCII)
_FORMAT = re.compile(r"\+?\d{0,2}(?:d|\.\df)", re.ASCII)
# A number is taken whole: "23." and "23.20.898" are lines that were cut or run together.
_NUMBER = r"[-+]?+(?>(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?|nan|inf|ovf)(?![\d.])"
# Nor may a * take part of one, be it before a decimal comma or after it.
_AFTER_STAR, _BEFORE_STAR = r"(?<![\d.+-])(?<!\d,)(?<!\de)", r"(?!,\d)"


class Pattern:
    """A whole line. {value}, or the signal's own name in braces, is the number wanted; any other {name} is a number
    to skip, * is any text, and a space is any number of spaces. Case is ignored.
    """

    def __init__(self, text: str, name: str = "value") -> None:
        self.text = text
        fields = [found[1] for found in _FIELD.finditer(text)]
        wanted = name if name in fields else "value"
        if fields.count(wanted) > 1:
            raise InputError(f"{{{wanted}}} appears twice; write {{other}} for a number to skip")
        if re.search(r"[\r\n]", text.strip()):
            raise InputError("a pattern describes one line; give only the line that holds the number")
        self.has_value = wanted in fields
        first, *rest = re.split(r"\*[* ]*+", text.strip())
        source = _translate(first, wanted, False, bool(rest))
        for count, part in enumerate(rest, 1):
            last = count == len(rest)
            source += rf"(?>.*?{_translate(part, wanted, True, not last)}{'$' if last else ''})"
        self._regex = re.compile(source, re.ASCII | re.IGNORECASE)

    def find(self, line: str) -> str | None:
        """The number wanted as it was printed, "" if the pattern wants none, or None if the line does not fit."""
        found = self._regex.fullmatch(" ".join(line.split()))
        return found and (found["value"] if self.has_value else "")


def _translate(part: str, wanted: str, after_star: bool, before_star: bool) -> str:
    def literal(text: str) -> str:
        return " ?+".join(map(re.escape, re.split(r"\s+", text)))

    source, end = "", 0
    for field in _FIELD.finditer(part):
        between, end = part[end : field.start()], field.end()
        if source and not between:
            raise InputError(f"nothing parts {field[0]} from the number before it; put the separator between them")
        source += (
            " ?+" * bool(source) + literal(between) + " ?+" + (_AFTER_STAR if after_star and not field.start() else "")
        )
        source += f"(?P<value>{_NUMBER})" if field[1] == wanted else _NUMBER
    if end and before_star and not part[end:].strip():
        source += _BEFORE_STAR
    return source + (" ?+" if end else "") + literal(part[end:])


def number(printed: str) -> float:
    """What `Pattern.find` found. An Arduino prints nan, inf or ovf for a reading that failed."""
    return math.nan if printed[-1].isalpha() else float(printed)


def agrees(printed: str, value: float) -> bool:
    """Whether a device that was sent this value could print it so, rounded or cut short."""
    if not math.isfinite(number(printed)):
        return False
    shown = Decimal(printed)
    error, last_digit = abs(shown - Decimal(repr(value))), Decimal(f"1e{shown.as_tuple().exponent}")
    return error < min(last_digit, Decimal(1)) or error < 1e-5 * abs(value)


class Command:
    """A line to send. {value} is the actuator's output and {name} any actuator's; {value:d} and {value:.2f} round."""

    def __init__(self, text: str, name: str, known: Collection[str]) -> None:
        self._text, self._name = text, name
        self._formats: dict[str, str | None] = {}
        for field in _FIELD.finditer(text):
            if (target := self._target(field)) not in known:
                raise InputError(f"{field[0]} is not an actuator; {suggest(field[1], ['value', *known])}")
            if field[2] is not None and not _FORMAT.fullmatch(field[2]):
                raise InputError(f"{field[0]} has an unknown format; write {{value:d}}, {{value:03d}} or {{value:.2f}}")
            self._formats[target] = field[2]
        self.names = set(self._formats)

    def render(self, values: Mapping[str, float]) -> str:
        return _FIELD.sub(lambda field: _show(values[self._target(field)], field[2]), self._text)

    def sent(self, name: str, value: float) -> float:
        """An actuator's value as the device gets it."""
        return float(_show(value, self._formats[name]))

    def _target(self, field: re.Match[str]) -> str:
        return self._name if field[1] == "value" else field[1]


def _show(value: float, form: str | None) -> str:
    if form is None:  # with no exponent, which few sketches read, and short enough for their buffers
        return f"{Decimal(repr(quantise(round(value, MOST_DECIMALS)) + 0.0)).normalize():f}"
    return format(round(value) if form.endswith("d") else value + 0.0, form)
