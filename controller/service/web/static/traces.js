// The chart of readings and outputs: one panel for each, on one axis of time.

import { between, heights, held, sampled } from "./lines.js";
import { touch } from "./plots.js";
import { unitFor } from "./words.js";

const HEIGHTS = { sensor: 250, actuator: 110, between: 22 }; // in pixels
export const MARGIN = { l: 58, r: 10, t: 20, b: 44 };
const LEAST_SHOWN = 0.06; // of a sensor's range, so that one count of it does not fill the panel
const NEAR_LIMIT = 1 / 7; // of its range: a limit further away would only flatten the line
const [READING, FORECAST, OUTPUT, DRAFT] = ["#2b7bd6", "#e8772e", "#2fa37c", "#b455c9"];
const [ALARM, INK] = ["#dc3c3c", "#737d8c"];
const SHADES = { "no data": `${INK}38`, paused: "#d4a01726", manual: "#3fb1d026", tripped: `${ALARM}22` };

/** Words that plotly shows as they are: it would read tags, entities and %{templates}. */
const text = (words) => words.replace(/[&<>{]/g, (it) => `&#${it.charCodeAt(0)};`);

/** The time axis: its layout, and the ways `to` it from seconds and back `from` it. */
function timeAxis(clock, [start, stop]) {
  if (clock === "device") {
    const [size, unit] = unitFor((stop - start) / 4);
    return {
      to: (seconds) => seconds / size,
      from: (x) => x * size,
      type: "linear",
      title: { text: `device time (${unit})`, standoff: 4 },
    };
  }
  // plotly shows a Date in local time, and gives it back as text, less its time of day at midnight.
  const from = (x) => new Date(x.includes(" ") ? x.replace(" ", "T") : `${x}T00:00`) / 1000;
  return { to: (seconds) => new Date(1000 * seconds), from, type: "date" };
}

/** plotly's data and layout, with the `panels` in them, and the way `from` the axis to seconds.
 *
 * `ahead` has lines by name: those of the `schedules`, of a `draft` of one, and of the `forecast`.
 */
export function figure(rig, history, ahead, view, ink) {
  const { to, from, ...axis } = timeAxis(history.clock, view);
  const sent = (signals) => Object.entries(signals).filter(([name]) => history.signals[name]);
  const panels = [
    ...sent(rig.sensors).map(([name, it]) => sensorPanel(name, it, history, ahead)),
    ...unfollowed(rig, ahead).map(([name, it]) => ({
      name,
      ...it,
      height: HEIGHTS.actuator,
      data: aims(name, history, ahead),
    })),
    ...sent(rig.actuators).map(([name, it]) => actuatorPanel(name, it, history)),
  ];
  const inner = panels.reduce((sum, { height }) => sum + height + HEIGHTS.between, -HEIGHTS.between);
  const grid = { gridcolor: `${INK}2e`, zeroline: false, ticklabelstandoff: 4 };
  const layout = {
    height: inner + MARGIN.t + MARGIN.b,
    margin: { ...MARGIN, autoexpand: false },
    font: { family: "system-ui, sans-serif", size: 12, color: ink },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    dragmode: touch ? false : "zoom",
    hovermode: "x",
    hoversubplots: "axis",
    showlegend: false, // it would take the room that the panels are given
    xaxis: { ...grid, ...axis, range: view.map(to), anchor: `y${panels.length}`, tickangle: 0 },
    ...marks(history, view, to),
  };
  const data = [];
  let top = 0;
  for (const [index, panel] of panels.entries()) {
    const yref = index ? `y${index + 1}` : "y";
    Object.assign(panel, { top, shown: panel.shown ?? fit(panel, view) });
    const title = { text: text(panel.unit ? `${panel.name} (${panel.unit})` : panel.name), standoff: 6 };
    const domain = [Math.max(0, 1 - (top + panel.height) / inner), 1 - top / inner];
    layout[yref.replace("y", "yaxis")] = { ...grid, title, domain, range: panel.shown, fixedrange: true };
    top += panel.height + HEIGHTS.between;
    data.push(...panel.data.map((trace) => ({ ...trace, x: trace.x.map(to), yaxis: yref })));
    for (const y of panel.limits ?? []) {
      const line = { color: ALARM, dash: "dash", width: 1.2 };
      const label = { text: "limit", textposition: "start", font: { color: ALARM } };
      const [low, high] = panel.shown;
      if (low < y && y < high)
        layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line, label });
    }
  }
  return { data, layout, panels, from };
}

function sensorPanel(name, { unit, range, goal, band, limit, discrete }, history, ahead) {
  const shape = discrete ? held : sampled;
  const { low, mean, high } = history.signals[name];
  const level = (role, y) => line(role, role, { x: [history.earliest, history.now], y: [y, y] }, INK, "dot");
  const data = [...spread(history, shape, low, high, READING), line("reading", name, shape(history, mean), READING)];
  if (typeof goal === "string") data.push(...aims(goal, history, ahead));
  else if (goal !== null) data.push(level("goal", goal));
  data.push(...(band ?? []).filter(Number.isFinite).map((edge) => level("band", edge)));
  if (ahead.forecast[name]) data.push(line("forecast", `${name} ahead`, ahead.forecast[name], FORECAST, "dash"));
  const limits = [limit?.min, limit?.max].filter(Number.isFinite);
  return { name, unit, range, setpoint: goal, limits, height: HEIGHTS.sensor, data };
}

/** Scheduled setpoints that no sensor follows, such as a price, each have a panel of their own. */
function unfollowed(rig, { schedules, draft }) {
  const followed = Object.values(rig.sensors).map(({ goal }) => goal);
  return Object.entries(rig.setpoints)
    .filter(([name]) => (schedules[name] || draft[name]) && !followed.includes(name))
    .map(([name, it]) => [name, { ...it, setpoint: name }]);
}

function aims(name, history, { schedules, draft }) {
  return [
    line("setpoint", name, held(history, history.signals[name].mean), INK, "dot"),
    ...(schedules[name] ? [line("setpoint", `${name} ahead`, schedules[name], INK, "dot")] : []),
    ...(draft[name] ? [line("draft", `${name} draft`, draft[name], DRAFT)] : []),
  ];
}

function actuatorPanel(name, { unit, range: [min, max] }, history) {
  const { low, mean, high } = history.signals[name];
  const room = 0.05 * (max - min || 1);
  const data = [...spread(history, held, low, high, OUTPUT), line("output", name, held(history, mean), OUTPUT)];
  return { name, unit, height: HEIGHTS.actuator, shown: [min - room, max + room], data };
}

function line(role, meta, points, color, dash) {
  const alone = points.y.filter((y) => y !== null).length === 1;
  const hovertemplate = `${meta} %{y:.5~g}<extra></extra>`;
  return {
    ...points,
    name: role,
    meta,
    mode: alone ? "markers" : "lines",
    line: { color, dash, width: 1.6, simplify: false },
    hovertemplate,
  };
}

/** A shade from the lowest to the highest of each stretch. */
function spread(history, shape, low, high, colour) {
  if (low.every((value, i) => value === high[i])) return [];
  const outline = between(shape(history, low), shape(history, high));
  return [{ ...outline, mode: "none", fill: "toself", fillcolor: `${colour}30`, hoverinfo: "skip" }];
}

/** The range of a panel that shows its lines, calmly. */
function fit({ data, range: [min, max], limits = [] }, view) {
  const values = data.flatMap((line) => heights(line, view));
  const span = max - min || 1;
  if (!values.length) return [min, min + span];
  values.push(...limits.filter((limit) => values.some((value) => Math.abs(value - limit) < NEAR_LIMIT * span)));
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const half = Math.max(1.2 * (high - low), LEAST_SHOWN * span) / 2;
  return [(low + high) / 2 - half, (low + high) / 2 + half];
}

/** Shades where the policy was not in control, and a line at each trip and restart. */
function marks({ spells, events, now }, [start, stop], place) {
  const shapes = [];
  const annotations = [];
  const across = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const note = (time, words, more) => ({
    x: place(time),
    yref: "paper",
    y: 1,
    text: words,
    showarrow: false,
    font: { size: 11 },
    ...more,
  });
  for (const { from, to, what } of spells) {
    const [left, right] = [Math.max(from, start), Math.min(to, stop)];
    shapes.push({
      ...across,
      type: "rect",
      name: what,
      x0: place(from),
      x1: place(to),
      fillcolor: SHADES[what],
      line: { width: 0 },
    });
    if (right - left > (stop - start) / 25) annotations.push(note((left + right) / 2, what, { yanchor: "top" }));
  }
  let labelled = -Infinity;
  const future = now < stop - (stop - start) / 20 ? [{ time: now, kind: "now" }] : [];
  for (const { time, kind, message } of [...events, ...future].filter(({ time }) => start <= time && time <= stop)) {
    const color = kind === "trip" ? ALARM : INK;
    shapes.push({ ...across, type: "line", name: kind, x0: place(time), x1: place(time), line: { color, width: 1 } });
    if (time - labelled < (stop - start) / 12 && kind !== "trip") continue; // its label would lie on the last
    annotations.push(
      note((labelled = time), kind, {
        yanchor: "bottom",
        font: { size: 11, color },
        hovertext: message && text(message),
      }),
    );
  }
  return { shapes, annotations };
}
