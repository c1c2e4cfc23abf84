// Which stretch of time the chart shows, and fetching the detail for it.

import { call } from "./api.js";
import { $, element, fill } from "./dom.js";
import { followFingers } from "./gestures.js";
import { course } from "./lines.js";
import { CONFIG, plotly } from "./plots.js";
import { figure, MARGIN } from "./traces.js";
import { duration } from "./words.js";

const SPANS = [10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400]; // seconds
const FEWEST_ROWS = 100; // in the shortest span that is offered. The next is shown first.
const AHEAD = 1 / 3; // of the span: how much of the future is shown beside it
const chart = $("traces");

let rig, status, history, forecast, drawn;
let clock, span; // "wall" or "device"; the seconds shown up to the present
let view = null; // the first and last time shown, if the user has left the present
let draft = {}; // by setpoint: a schedule that is being edited
let asked = 0;
let busy = false;
let again = false;
let dragging = false;
let byFinger = false; // the last press

/** The seconds on the axis for one of the device's. Null if it runs as fast as it can. */
const pace = () => (clock === "device" ? 1 : status.speed && 1 / status.speed);

/** The chart keeps up with each status, as often as that could change it by a pixel or so. */
export function showTimeline(newStatus, newRig) {
  const fresh = rig !== newRig;
  [status, rig] = [newStatus, newRig];
  if (fresh) setClock(clock ?? (status.speed ? "wall" : "device"));
  const [start, stop] = shown();
  const pause = clock === "wall" ? Math.min(10, Math.max(1, (stop - start) / 1000)) : 1;
  const due = performance.now() - asked > 900 * pause;
  if (due && !(view && history && stop < history.now) && !dragging && !document.hidden) refresh();
}

export function showDraft(schedules) {
  const opened = Object.keys(schedules).some((name) => !draft[name]);
  draft = schedules;
  if (opened) look(null);
  else render();
}

/** Where a point of a setpoint's draft is in the chart, in pixels, and what a pixel is worth; or null. */
export function locate(name, point) {
  const panel = drawn?.panels.find(({ setpoint }) => setpoint === name);
  if (!panel || !pace()) return null;
  const [[start, stop], [low, high]] = [drawn.view, panel.shown];
  const [seconds, units] = [(stop - start) / plotWidth(), (high - low) / panel.height];
  const [x, y] = [(after(draft[name].rows, point.in) - start) / seconds, (high - point.value) / units];
  const inside = 0 <= x && x <= plotWidth() && 0 <= y && y <= panel.height;
  return inside ? { x: MARGIN.l + x, y: MARGIN.t + panel.top + y, seconds: seconds / pace(), units } : null;
}

const plotWidth = () => chart.clientWidth - MARGIN.l - MARGIN.r;

function setClock(chosen) {
  clock = chosen;
  const spans = SPANS.filter((it) => it >= FEWEST_ROWS * rig.period * (pace() ?? 0)).slice(0, 4);
  [span, history] = [spans[1] ?? Infinity, null];
  fill($("spans"), [...spans, "All"], (it) => {
    const [seconds, label] = it === "All" ? [Infinity, it] : [it, duration(it)];
    return element("button", { seconds, onclick: () => look(null, seconds) }, label);
  });
  $("clock").value = clock;
  look(null);
}

/** Go to a view, or else to so many seconds up to the present. */
function look(chosen, seconds = span) {
  [view, span] = [chosen, seconds];
  for (const button of $("spans").children) button.ariaPressed = !view && button.seconds === span;
  $("now").disabled = !view;
  if (view) render();
  refresh();
}

/** One request at a time. Whatever was asked for meanwhile is fetched next. */
async function refresh() {
  if ((again = busy)) return;
  [busy, asked] = [true, performance.now()];
  const [start, stop] = view ?? [];
  const query = new URLSearchParams({ clock, ...(view ? { start, stop } : span < Infinity && { last: span }) });
  const ask = (path) => call(path).catch(() => null); // the status says what is wrong
  const [past, future] = await Promise.all([ask(`history?${query}`), ask("forecast")]);
  if (past?.clock === clock) [history, forecast] = [past, future];
  await render().finally(() => (busy = false));
  if (again) refresh();
}

/** The time so many of the device's seconds after the run had so many rows: by default, those that it has. */
function after(rows = status.rows, seconds) {
  if (!status.link.connected) return history.now + seconds * pace();
  return history.latest + ((rows - history.rows) * rig.period + seconds) * pace();
}

/** Lines of what is to come, each by name. */
function ahead() {
  const each = (things, make) =>
    Object.fromEntries(Object.entries(pace() ? things : {}).map(([name, it]) => [name, make(it)]));
  const coming = (it) => course(it, (seconds) => after(it.rows, seconds));
  const readings = (y) => ({ x: y.map((_, i) => after(forecast.rows, (i + 1) * rig.period)), y });
  return {
    schedules: each(status.schedules, coming),
    draft: each(draft, coming),
    forecast: each(forecast?.readings ?? {}, readings),
  };
}

/** The view, or else the span up to the present, with some of what is to come: of a draft, all. */
function shown() {
  if (view || !history) return view ?? [0, 0];
  const { now, earliest } = history;
  const { schedules, draft, forecast } = ahead();
  const reach = (lines) => Math.max(0, ...Object.values(lines).map(({ x }) => x.at(-1) - now));
  const past = Math.max(Math.min(span, now - earliest), 10 * rig.period * (pace() ?? 0.001));
  const future = Math.min(reach(schedules), AHEAD * (span < Infinity ? span : past));
  const drafted = 1.05 * reach(draft);
  return [
    now - (drafted ? Math.min(past, drafted / 4) : past),
    now + (drafted || Math.max(future, Math.min(reach(forecast), AHEAD * past))),
  ];
}

async function render() {
  const Plotly = await plotly;
  if (!history || dragging) return;
  const first = !drawn;
  const range = shown();
  drawn = { ...figure(rig, history, ahead(), range, getComputedStyle(chart).color), view: range };
  await Plotly.react(chart, drawn.data, drawn.layout, { ...CONFIG, doubleClick: false });
  const roles = Object.fromEntries(drawn.data.filter(({ name }) => name).map(({ name, line }) => [name, line]));
  fill($("legend"), Object.entries(roles), ([role, { color, dash }]) =>
    element("span", { style: `--line: 2px ${{ dot: "dotted", dash: "dashed" }[dash] ?? "solid"} ${color}` }, role),
  );
  chart.dispatchEvent(new Event("drawn"));
  if (!first) return;
  // plotly.js counts the two fingers of a quick pinch, or two quick swipes, as a double click.
  chart.on("plotly_doubleclick", () => byFinger || look(null));
  chart.on("plotly_relayout", (changes) => {
    if (Object.keys(changes).some((key) => key.startsWith("xaxis.range")))
      look(chart.layout.xaxis.range.map(drawn.from));
  });
}

/** Move by a share of the view, and widen it by a factor. */
function step(share, factor) {
  const [start, stop] = shown();
  const middle = start + (0.5 + share) * (stop - start);
  const half = (factor * (stop - start)) / 2;
  if (history) look([middle - half, middle + half]);
}

$("earlier").onclick = () => step(-0.5, 1);
$("later").onclick = () => step(0.5, 1);
$("closer").onclick = () => step(0, 1 / 3);
$("wider").onclick = () => step(0, 3);
$("now").onclick = () => look(null);
$("clock").onchange = () => setClock($("clock").value);
// Drawing afresh would take the chart from under a mouse that drags it.
chart.addEventListener("pointerdown", ({ pointerType }) => {
  byFinger = pointerType === "touch";
  dragging = !byFinger;
});
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (dragging = false));
followFingers(chart, (x) => (x - chart.getBoundingClientRect().left - MARGIN.l) / plotWidth(), shown, look);
