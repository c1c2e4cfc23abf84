import math

import pytest
from fuzz.text_replies import case
from hypothesis import given
from hypothesis import strategies as st

from qloop.drivers.text.templates import Command, Pattern, agrees, number


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        ("{value}", " -21.50 ", "-21.50"),
        ("{value}", "+2.150000E+01", "+2.150000E+01"),
        ("T={value} C", "t= 21.5C", "21.5"),
        ("{T1},{T2},{T3}", "1, 2 ,3", "2"),
        ("{a} {value}", "1\t\t2", "2"),
        ("*,{value}", "1,2,3", "3"),
        ("*,{value},*", "1,2,3,4", "2"),
        ("*T2={value}*", "T1=5 T2=6 T3=7", "6"),
        ('*"t": {value}*', '{"h":40,"t":21.5}', "21.5"),
        ('{"t":{value},*}', '{"t":21.5,"h":40}', "21.5"),
        ("Temp: {value} *", "Temp: 21.5 °C", "21.5"),
        ("* {value}", "reading 1e-3", "1e-3"),
        ("(a+)+ {value}", "(a+)+ 1", "1"),
        ("OK", "ok", ""),
    ],
)
def test_lines_that_fit(pattern, line, expected):
    assert Pattern(pattern, "T2").find(line) == expected


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("{value}", "23."),
        ("{value}", "23.20.898"),
        ("{value}", "debug 23"),
        ("{value}", "２３"),
        ("{value}", "1_000"),
        ("{value}*", "23.20.898"),
        ("{value}*", "23,5"),
        ("*{value}", "23,5"),
        ("*{value}", "1.2.3"),
        ("{a} {value}", "12"),
        ("T={value} H=*", "T=21.T=21.5 H=40"),
    ],
)
def test_part_of_a_number_is_never_taken(pattern, line):
    assert Pattern(pattern).find(line) is None


@pytest.mark.parametrize("word", ["nan", "NAN", "-inf", "ovf"])
def test_what_an_arduino_prints_for_a_failed_reading(word):
    assert math.isnan(number(Pattern("{value}").find(word)))


@pytest.mark.timeout(60)
@pytest.mark.parametrize("pattern", ["*a" * 90 + "{value}", "* {x} " * 30 + "{value}!", "*1" * 90 + ",{value}"])
@pytest.mark.parametrize("line", ["a" * 1024, "1 " * 512, "1" * 1024])
def test_patterns_that_would_backtrack_for_ever_come_to_an_end(pattern, line):
    assert Pattern(pattern).find(line) is None


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Q {value}", "Q 12.6"),
        ("{value:03d};{fan:.2f}", "013;0.00"),
        ('{"q": {Q}, "f": {fan}}', '{"q": 12.6, "f": 0.0000001}'),
        ("{0.real} %s {value}", "{0.real} %s 12.6"),
    ],
)
def test_commands(template, expected):
    assert Command(template, "Q", ["Q", "fan"]).render({"Q": 12.6, "fan": 1e-7}) == expected


@given(st.floats(-1e12, 1e12))
def test_a_command_echoed_agrees_with_itself(value):
    command = Command("Q {value}", "Q", ["Q"])
    printed = Pattern("Q {value}").find(command.render({"Q": value}))
    assert number(printed) == pytest.approx(value, rel=1e-5, abs=1e-15)
    assert agrees(printed, command.sent("Q", value))
    assert len(printed) < 20  # a sketch's buffer is small


def test_an_echo_may_be_rounded_or_cut_but_not_another_value():
    assert agrees("12", 12.9999) and agrees("12", 12.6) and agrees("13", 12.6) and agrees("33.33", 100 / 3)
    assert not any(agrees(printed, 1.0) for printed in ("0", "0.000", "1.1", "nan", "0e5", "1e999"))


def test_a_little_fuzzing():
    for index in range(500):
        case(index)
