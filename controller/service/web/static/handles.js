// Dragging the points of a schedule's draft on the chart.

import { $, element } from "./dom.js";
import { locate } from "./timeline.js";
import { number } from "./words.js";

const MOST = 40; // more handles could not be told apart
const GRAIN = 4; // pixels: a dragged point goes to a round time and value within about this
const ROUND_TIMES = [1, 10, 60, 300, 900, 3600]; // seconds

/** Put a handle on each point that is to come. `changed` is given all the points when one has been dragged. */
export function placeHandles(name, draft, changed) {
  if ($("handles").querySelector(".held")) return;
  const handles = (draft?.ahead.length <= MOST ? draft.ahead : []).flatMap((point) => {
    const place = locate(name, point);
    const index = draft.schedule.findIndex(([time]) => time === point.time);
    return place ? handle(draft, index, place, changed) : [];
  });
  $("handles").replaceChildren(...handles);
}

function handle({ schedule, times, kind }, index, { x, y, seconds, units }, changed) {
  const [time, value, ...rest] = schedule[index];
  const it = element("div", { className: "handle", title: `${time}, ${value}` });
  const put = ([dx, dy]) => Object.assign(it.style, { left: `${x + dx}px`, top: `${y + dy}px` });
  // Only a time from the start can be dragged, and it stays between its neighbours.
  const least = ((times[index - 1] ?? 0) - times[index]) / seconds + GRAIN;
  const most = ((times[index + 1] ?? Infinity) - times[index]) / seconds - GRAIN;
  const sideways = (dx) => kind === "elapsed" && least < most && Math.abs(dx) > 2 * GRAIN;
  it.onpointerdown = (down) => {
    const moved = ({ clientX, clientY }) => {
      const dx = clientX - down.clientX;
      return [sideways(dx) ? Math.min(Math.max(dx, least), most) : 0, clientY - down.clientY];
    };
    it.setPointerCapture(down.pointerId);
    it.classList.add("held");
    it.onlostpointercapture = () => it.classList.remove("held");
    it.onpointermove = (event) => it.classList.contains("held") && put(moved(event));
    it.onpointerup = (event) => {
      const [dx, dy] = moved(event);
      const when = rounded(times[index] + dx * seconds, ROUND_TIMES.findLast((it) => it <= GRAIN * seconds) ?? 1);
      const what = rounded(value - dy * units, 10 ** Math.floor(Math.log10(GRAIN * units)));
      changed(schedule.with(index, [dx ? elapsed(when) : time, dy ? number(what) : value, ...rest]));
    };
  };
  put([0, 0]);
  return it;
}

const rounded = (value, step) => step * Math.round(value / step);

function elapsed(seconds) {
  const parts = { h: Math.floor(seconds / 3600), min: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  const terms = Object.entries(parts).flatMap(([unit, size]) => (size ? `${size}${unit}` : []));
  return terms.join(" ") || "0s";
}
