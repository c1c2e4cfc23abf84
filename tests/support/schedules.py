"""Rigs with schedules."""

from support.rigs import heater

FIRING = [["0s", 20], ["50s", 60], ["100s", 60], ["200s", 40]]  # the heater's period is 5 s


def scheduled(points=FIRING, overrides=None, **keys):
    return heater(setpoints__target={"schedule": points, **keys}, **overrides or {})


def room(points, **keys):
    """A comfort band, and a price that no sensor follows."""
    cost = "price * Q1 / 100 + max(0, 30 - T1) + max(0, T1 - 40)"
    return heater(cost=cost, setpoints={"price": {"schedule": points, **keys}})
