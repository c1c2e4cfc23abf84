// Stop, the modes, the setpoints and the manual outputs.

import { $, element, fill, write } from "./dom.js";
import { number, standing, withUnit } from "./words.js";

let fields = [];

/** `change(path, body, answer)` asks the service, and tells the user `answer(status)`: words and a tone. */
export function listenToControls(change) {
  const meaning = (status) => {
    const [, tone, words] = standing(status);
    return [words, tone === "bad" || status.mode === "hold" ? tone : "good"];
  };
  $("stop").onclick = () =>
    change("stop", {}, (status) =>
      status.link.connected
        ? ["Stopped. The outputs are safe.", "good"]
        : [`NOT CONFIRMED. ${meaning(status)[0]}`, "bad"],
    );
  for (const button of $("modes").children)
    button.onclick = () => change("mode", { mode: button.dataset.mode }, meaning);
}

export function buildControls(rig, change) {
  const span = ([min, max], unit) => (max < 1e30 ? `${number(min)} to ${withUnit(max, unit)}` : unit);
  const box = (id, [min, max]) => element("input", { id, type: "number", step: "any", min, max, required: true });
  fill($("setpoints"), Object.entries(rig.setpoints), ([name, it]) => {
    const send = (value) =>
      change("setpoints", { [name]: value }, ({ schedules }) => [
        `${name} is set to ${withUnit(value, it.unit)}${schedules[name] ? ", and its schedule is paused" : ""}.`,
        "good",
      ]);
    return field(name, span(it.permitted, it.unit), box(`setpoint-${name}`, it.permitted), "Set", send, (status) => [
      status.setpoints[name],
    ]);
  });
  fill($("manual"), Object.entries(rig.actuators), ([name, it]) => {
    const options = it.levels.map((value) => element("option", { value }, withUnit(value, it.unit)));
    const input = it.continuous
      ? box(`manual-${name}`, it.range)
      : element("select", { id: `manual-${name}` }, ...options);
    const send = (value) =>
      change("outputs", { [name]: value }, () => [`${withUnit(value, it.unit)} is asked of ${name}.`, "good"]);
    return field(name, it.continuous ? span(it.range, it.unit) : "output", input, "Apply", send, (status) =>
      outcome(status, name, it.unit),
    );
  });
  fields = [...$("setpoints").children, ...$("manual").children];
}

export function showControls(status) {
  for (const button of $("modes").children) button.ariaPressed = button.dataset.mode === status.mode;
  write($("meaning"), standing(status)[2]);
  $("manual").hidden = status.mode !== "manual";
  for (const form of fields) form.show(status);
}

/** The manual output that was asked for, and what has become of it. */
function outcome({ manual, outputs, held }, name, unit) {
  const [asked, has] = [manual[name], withUnit(outputs[name], unit)];
  if (outputs[name] === null) return [asked, "No device has confirmed it.", true];
  if (outputs[name] === asked) return [asked, `The device has confirmed ${has}.`];
  return [asked, held[name] ? `Held at ${has}: ${held[name]}.` : `Still ${has}, until the next step.`, true];
}

/** A field follows the service. While it holds something else, it is marked, and Escape takes that back. */
function field(name, hint, input, verb, send, read) {
  const label = element("label", { htmlFor: input.id }, name, element("span", { className: "quiet" }, hint));
  const button = element("button", { ariaLabel: `${verb} ${name}` }, verb);
  const note = element("p", { className: "quiet", id: `${input.id}-note` });
  const form = element(
    "form",
    { className: "field" },
    label,
    element("div", { className: "row" }, input, button),
    note,
  );
  input.setAttribute("aria-describedby", note.id);
  let edited = false;
  let latest;
  form.show = (status = latest) => {
    const [value, words = "", amiss = false] = read((latest = status));
    const moving = status.schedules[name]?.paused === false; // a ramp would change the field under the cursor
    const text = input.options ? String(value) : number(value);
    if (!edited && input.value !== text && !(moving && document.activeElement === input)) input.value = text;
    if (input.value === text && document.activeElement !== input) edited = false;
    const unsent = edited && input.value !== text;
    write(
      note,
      unsent ? `Not sent: the service has ${withUnit(value, status.units[name])}. Press ${verb}, or Esc.` : words,
    );
    form.classList.toggle("amiss", unsent || amiss);
  };
  const mark = (now) => {
    edited = now;
    form.show();
  };
  input.oninput = () => mark(true);
  input.addEventListener("keydown", ({ key }) => key === "Escape" && mark(false));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await send(Number(input.value))) mark(false);
  };
  return form;
}
