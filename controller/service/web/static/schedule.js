// Each setpoint's schedule: where it stands, its buttons, and editing it as text or by dragging its points.

import { call } from "./api.js";
import { $, element, fill, tell, write } from "./dom.js";
import { locate, showDraft } from "./timeline.js";
import { duration, number, withUnit } from "./words.js";

const MOST_HANDLES = 40; // more could not be told apart
const editor = $("editor");
let name = null; // of the setpoint whose schedule is being edited
let draft = null; // as the service has read it
let checked = 0,
  typing,
  latest;

export function buildSchedules(rig, change) {
  fill($("schedules"), Object.keys(rig.setpoints), (name) => {
    const button = (action, label) => {
      const done = ({ schedules, units }) => [`${name}: ${standing(schedules[name], units[name])}`, "good"];
      const onclick = action === "edit" ? () => edit(name) : () => change(`schedules/${name}/${action}`, {}, done);
      return element("button", { name: action, ariaLabel: `${label} the schedule of ${name}`, onclick }, label);
    };
    const buttons = Object.entries({
      pause: "Pause",
      resume: "Resume",
      skip: "Skip",
      restart: "Restart",
      edit: "Edit",
    });
    const words = element("p", {}, element("b", {}, name), " ", element("span"));
    return element(
      "div",
      { className: "schedule", id: `schedule-${name}` },
      words,
      element("div", { className: "row small" }, ...buttons.map((it) => button(...it))),
    );
  });
  editor.onsubmit = async (event) => {
    event.preventDefault();
    const done = () => [`${name} has its new schedule.`, "good"];
    if (await change(`schedules/${name}`, typed(), done)) close();
  };
}

export function showSchedules(status) {
  const { setpoints, schedules, units } = (latest = status);
  for (const name of Object.keys(setpoints)) {
    const it = schedules[name],
      row = $(`schedule-${name}`);
    write(row.querySelector("span"), standing(it, units[name]));
    const shown = {
      pause: it && !it.paused && !it.finished,
      resume: it?.paused,
      skip: it?.next || it?.waiting,
      restart: it?.kind === "elapsed",
      edit: true,
    };
    for (const button of row.querySelectorAll("button")) button.hidden = !shown[button.name];
  }
}

function standing(it, unit) {
  if (!it) return "has no schedule.";
  const value = withUnit(it.value, unit, 4);
  if (it.paused) return `is held at ${value}: its schedule is paused.`;
  if (it.waiting) return `waits at ${value} for the reading to arrive.`;
  if (!it.next) return `stays at ${value}: its schedule has ended.`;
  if (it.next.value === it.value) return `stays at ${value} for ${duration(it.next.in)}.`;
  return `is ${value}, and ${it.ramp ? "reaches" : "goes to"} ${withUnit(it.next.value, unit)} in ${duration(it.next.in)}.`;
}

async function edit(chosen) {
  const running = latest.schedules[chosen];
  const now = await call(`schedules/${chosen}`).catch(() => null);
  if (!now) return tell("The service does not answer.", "bad");
  name = chosen;
  const { points, ramp, repeat, keep } = editor.elements;
  [points.value, ramp.checked, repeat.value] = [asText(now.schedule), now.ramp, now.repeat ?? ""];
  keep.checked = running?.kind === "elapsed" && !running.finished;
  keep.parentElement.hidden = !keep.checked;
  editor.others = { within: now.within, timezone: now.timezone };
  write($("edited"), `The schedule of ${name}`);
  editor.hidden = false;
  points.focus({ preventScroll: true });
  check();
}

function close() {
  [name, draft, editor.hidden] = [null, null, true];
  checked++;
  showDraft({});
}

const asText = (points) => points.map((point) => point.join(", ")).join("\n");

function typed() {
  const { points, ramp, repeat, keep } = editor.elements;
  return {
    schedule: points.value,
    ramp: ramp.checked,
    repeat: repeat.value.trim() || null,
    keep_place: keep.checked,
    ...editor.others,
  };
}

/** Have the service read the draft, or a file to take its place, and show what it would do or what is wrong. */
async function check(file) {
  const order = ++checked;
  const answer = await call(`schedules/${name}/preview`, { ...typed(), file }).catch((error) => error);
  if (order !== checked) return;
  draft = answer instanceof Error ? null : answer;
  if (draft && file) editor.elements.points.value = asText(draft.schedule);
  write($("fault"), draft ? "" : answer.status ? answer.message : "The service does not answer.");
  showDraft(draft ? { [name]: draft } : {});
}

/** Put a handle on each point of the draft that is to come. */
function placeHandles() {
  const points = draft?.ahead.length <= MOST_HANDLES ? draft.ahead : [];
  if ($("handles").querySelector(".held")) return;
  $("handles").replaceChildren(
    ...points.flatMap((point) => {
      const place = locate(name, point.in, point.value);
      return place?.inside ? handle(point, place) : [];
    }),
  );
}

function handle(point, { x, y, seconds, units }) {
  const it = element("div", { className: "handle", title: `${point.time}, ${point.value}` });
  const put = (dx, dy) => Object.assign(it.style, { left: `${x + dx}px`, top: `${y + dy}px` });
  const { schedule, times, kind } = draft,
    index = schedule.findIndex(([time]) => time === point.time);
  // Only a time from the start is dragged, and it stays between its neighbours.
  const [least, most] =
    kind === "elapsed"
      ? [times[index - 1] ?? 0, times[index + 1] ?? Infinity].map((time) => (time - times[index]) / seconds)
      : [0, 0];
  it.onpointerdown = (down) => {
    const moved = ({ clientX, clientY }) => {
      const dx = clientX - down.clientX;
      return [
        Math.abs(dx) < 8 || most - least < 8 ? 0 : Math.min(Math.max(dx, least + 4), most - 4),
        clientY - down.clientY,
      ];
    };
    it.setPointerCapture(down.pointerId);
    it.classList.add("held");
    it.onpointermove = (event) => put(...moved(event));
    it.onlostpointercapture = () => it.classList.remove("held");
    it.onpointerup = (event) => {
      const [dx, dy] = moved(event),
        changed = structuredClone(schedule);
      if (dx)
        changed[index][0] = elapsed(
          rounded(times[index] + dx * seconds, [1, 10, 60, 300, 900, 3600].findLast((it) => it <= 4 * seconds) ?? 1),
        );
      if (dy) changed[index][1] = number(rounded(point.value - dy * units, 10 ** Math.floor(Math.log10(4 * units))));
      editor.elements.points.value = asText(changed);
      check();
    };
  };
  put(0, 0);
  return it;
}

const rounded = (value, step) => step * Math.round(value / step);

function elapsed(seconds) {
  const parts = { h: Math.floor(seconds / 3600), min: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  return (
    Object.entries(parts)
      .flatMap(([unit, size]) => (size ? `${size}${unit}` : []))
      .join(" ") || "0s"
  );
}

editor.oninput = ({ target }) =>
  target.type !== "file" && (clearTimeout(typing), (typing = setTimeout(() => name && check(), 300)));
editor.elements.file.onchange = async ({ target }) => {
  const reader = new FileReader();
  reader.onload = () => check(reader.result.split(",")[1] ?? "");
  reader.readAsDataURL(target.files[0]); // in base64, for the service to make sense of
  target.value = "";
};
$("cancel").onclick = close;
$("traces").addEventListener("drawn", placeHandles);
