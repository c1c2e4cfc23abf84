"""Looking at the service's page."""

import numpy as np
from support.serving import served_heater, until

MARKUP = '<img src=x onerror="document.title=1"><b>%{y}</b>'
BOARD_RIG = served_heater(period=0.1, actuators__Q1={"unit": "%", "range": [0, 100], "safe": 0})

_CHART = """() => {
  const { data, layout } = document.getElementById("traces"), seconds = (x) => (x instanceof Date ? x / 1000 : x);
  return data && {
    lines: Object.fromEntries(data.filter((it) => it.meta).map((it) => [it.meta, [it.x.map(seconds), it.y]])),
    view: layout.xaxis.range.map((x) => seconds(typeof x === "string" ? new Date(x.replace(" ", "T")) : x)),
    ranges: Object.keys(layout).filter((key) => key.startsWith("yaxis")).map((key) => layout[key].range),
    marks: layout.shapes.filter((it) => it.name).map((it) => [it.name, seconds(it.x0), seconds(it.x1)]),
  };
}"""


class Chart:
    """What is drawn: `lines` by name as arrays of x and y, the `view`, each panel's range, and the `marks`."""

    def __init__(self, lines, view, ranges, marks):
        self.lines = {name: np.array(line, dtype=float) for name, line in lines.items()}
        self.view, self.ranges, self.marks = view, ranges, marks
        self.width = view[1] - view[0]

    def within(self, name):
        x, y = self.lines[name]
        inside = (self.view[0] <= x) & (x <= self.view[1])
        return x[inside], y[inside]

    def marked(self, name):
        return [(start, stop) for it, start, stop in self.marks if it == name]


def chart(page, holds=lambda it: True):
    """The chart, once something holds of it."""
    return until(lambda: (drawn := page.evaluate(_CHART)) and holds(it := Chart(**drawn)) and it, every=0.1)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
