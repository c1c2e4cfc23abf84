// Each setpoint's schedule: where it stands, and its buttons.

import { $, element, fill, write } from "./dom.js";
import { edit } from "./editor.js";
import { duration, withUnit } from "./words.js";

const LABELS = { pause: "Pause", resume: "Resume", skip: "Skip", restart: "Restart", edit: "Edit" };

let running = {};

export function buildSchedules(rig, change) {
  fill($("schedules"), Object.keys(rig.setpoints), (name) => {
    const done = ({ schedules, units }) => [`${name} ${place(schedules[name], units[name])}`, "good"];
    const act = (action) =>
      action === "edit" ? edit(name, running[name], change) : change(`schedules/${name}/${action}`, {}, done);
    const buttons = Object.entries(LABELS).map(([action, label]) => {
      const ariaLabel = `${label} the schedule of ${name}`;
      return element("button", { name: action, ariaLabel, onclick: () => act(action) }, label);
    });
    const words = element("p", {}, element("b", {}, name), " ", element("span"));
    const row = element("div", { className: "row small" }, ...buttons);
    return element("div", { className: "schedule", id: `schedule-${name}` }, words, row);
  });
}

export function showSchedules({ setpoints, schedules, units }) {
  running = schedules;
  for (const name of Object.keys(setpoints)) {
    const [it, row] = [schedules[name], $(`schedule-${name}`)];
    write(row.querySelector("span"), place(it, units[name]));
    const offered = {
      pause: it && !it.paused && !it.finished,
      resume: it?.paused,
      skip: it?.next || it?.waiting,
      restart: it?.kind === "elapsed",
      edit: true,
    };
    for (const button of row.querySelectorAll("button")) button.hidden = !offered[button.name];
  }
}

function place(it, unit) {
  if (!it) return "has no schedule.";
  const value = withUnit(it.value, unit, 4);
  if (it.paused) return `is held at ${value}: its schedule is paused.`;
  if (it.waiting) return `is ${value}: its schedule waits for the reading to arrive.`;
  if (!it.next) return `stays at ${value}: its schedule has ended.`;
  const [next, soon] = [withUnit(it.next.value, unit), duration(it.next.in)];
  if (it.next.value === it.value) return `stays at ${value} for ${soon}.`;
  return `is ${value}, and ${it.ramp ? "reaches" : "goes to"} ${next} in ${soon}.`;
}
