// The service's page. Text from a rig or a board is only ever set as text.

import { draw, element } from "./charts.js";

const $ = (id) => document.getElementById(id);
const MODES = {
  learn: ["learning", "It controls the device and keeps learning."],
  hold: ["holding", "It controls the device with the policy frozen."],
  manual: ["manual", "You choose the outputs. The limits still apply."],
  paused: ["paused", "The outputs are safe. Choose a mode to carry on."],
};
const PROBLEMS = { stalled: "Stalled.", tripped: "Safety trip.", disconnected: "No device." };

let token = null, rig = null, span = "short";
let sent = 0, shown = 0; // so that a status asked for before a change does not undo it on the page
let fading, retry;

async function call(path, body, bearer = token) {
  const reply = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: bearer ? { Authorization: `Bearer ${bearer}` } : {},
    signal: AbortSignal.timeout(body ? 10000 : 5000),
  });
  const answer = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(answer.error), { status: reply.status });
  return answer;
}

async function change(path, body, done) {
  try {
    const status = await call(path, body);
    shown = ++sent;
    if (rig) show(status);
    tell(done(status), status.healthy ? "good" : "warn");
    return true;
  } catch (error) {
    const what = path === "stop" ? "NOT STOPPED" : "Not done";
    if (error.status === 401) {
      keep(null);
      retry = path === "stop" ? stop : null;
      $("token").focus();
      tell(`${what}: enter the token first.`, "bad");
    } else {
      tell(`${what}: ${error.status ? error.message : "the service does not answer"}.`, "bad");
    }
    return false;
  }
}

const stop = () =>
  change("stop", {}, ({ link }) =>
    link.connected ? "Stopped. The outputs are safe." : "Paused, but there is no link to the device: check it yourself.",
  );

function tell(words, tone) {
  Object.assign($("answer"), { textContent: words, className: tone, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => ($("answer").hidden = true), tone === "good" ? 2500 : 8000);
}

function keep(text) {
  token = text;
  $("unlock").hidden = Boolean(text);
  if (text) localStorage.setItem("token", text);
  else localStorage.removeItem("token");
}

async function unlock(text) {
  try {
    if (!/^[\w-]+$/.test(text ?? "")) return keep(null);
    token = text;
    await call("token", {}, text);
    keep(text);
  } catch (error) {
    keep(error.status === 401 ? null : text);
  }
}

function unlockFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) history.replaceState(null, "", location.pathname);
  return unlock(given ?? localStorage.getItem("token"));
}

const number = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 6, useGrouping: false }) ?? "–";
const count = (value) => value.toLocaleString("en");
const withUnit = (value, unit) => `${number(value)} ${unit}`.trim();

function reading(value, [low, high]) {
  const digits = Math.min(8, Math.max(0, Math.ceil(2.7 - Math.log10(high - low || 1))));
  return value?.toFixed(digits) ?? "–";
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}

/** Replace children only if their data has changed, so that focus, selection and screen readers are left in peace. */
function fill(container, items, make) {
  const key = JSON.stringify(items);
  if (container.filledWith !== key) container.replaceChildren(...items.flatMap(make));
  container.filledWith = key;
}

function field(name, hint, input, ...more) {
  const label = element("label", { htmlFor: input.id }, name, element("span", { className: "quiet" }, hint));
  return element("form", { className: "field" }, label, element("div", { className: "row" }, input, ...more));
}

function build() {
  $("name").textContent = rig.name;
  fill($("setpoints"), Object.entries(rig.setpoints), ([name, { unit, range: [min, max] }]) => {
    const input = element("input", { id: `setpoint-${name}`, type: "number", step: "any", min, max, required: true });
    const button = element("button", { ariaLabel: `Set ${name}` }, "Set");
    return editable(field(name, `${number(min)} to ${withUnit(max, unit)}`, input, button), "setpoints", name, unit);
  });
  fill($("manual"), Object.entries(rig.actuators), ([name, { unit, levels }]) => {
    const options = levels.map((value) => element("option", { value }, withUnit(value, unit)));
    const button = element("button", { ariaLabel: `Apply ${name}` }, "Apply");
    const select = element("select", { id: `manual-${name}` }, ...options);
    return editable(field(name, "output", select, button), "outputs", name, unit);
  });
  fill($("spans"), Object.entries(rig.spans), ([name, seconds]) => {
    const button = element("button", { ariaPressed: name === span }, duration(seconds));
    button.onclick = () => {
      span = name;
      for (const it of $("spans").children) it.ariaPressed = it === button;
      drawTraces();
    };
    return button;
  });
  $("content").hidden = false;
}

/** A field follows the service, except between an edit and its submission. */
function editable(form, path, name, unit) {
  const input = form.elements[0];
  input.oninput = () => (input.edited = true);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const value = Number(input.value);
    if (await change(path, { [name]: value }, () => `${name} is set to ${withUnit(value, unit)}.`)) input.edited = false;
  };
  return form;
}

function showState(words, tone) {
  if ($("state").textContent !== words) $("state").textContent = words;
  $("state").className = `pill ${tone}`;
  document.title = `${rig?.name ?? "qloop"}: ${words}`;
}

function showBanners(banners) {
  fill($("banners"), banners, ([tone, title, words, action]) => {
    const clear = () => change("clear", {}, ({ mode }) => `Cleared. The mode is ${mode}.`);
    const text = element("p", {}, element("b", {}, title), " ", words);
    const buttons = action ? [element("button", { onclick: clear }, action)] : [];
    return element("div", { className: `banner ${tone}` }, text, ...buttons);
  });
}

function show(status) {
  const { mode, link, disk } = status;
  document.body.classList.remove("stale");
  if (status.healthy) showState(MODES[mode][0], mode === "paused" || mode === "manual" ? "warn" : "good");
  else showState(status.state, "bad");
  $("simulated").hidden = !status.simulated;
  const actions = { tripped: "Clear the trip", disconnected: link.stranger && !status.trip && "Use this device" };
  showBanners([
    ...Object.entries(status.problems).map(([name, cause]) => ["bad", PROBLEMS[name], cause, actions[name]]),
    ...(disk.error ? [["bad", "Not recording.", `Control goes on, but qloop ${disk.error}. Free some space.`]] : []),
  ]);
  for (const button of $("modes").children) button.ariaPressed = button.dataset.mode === mode;
  $("meaning").textContent = status.trip ? "The outputs stay safe until the trip is cleared." : MODES[mode][1];
  $("manual").hidden = mode !== "manual";
  for (const [prefix, values] of [["setpoint", status.setpoints], ["manual", status.manual]]) {
    for (const [name, value] of Object.entries(values)) {
      const input = $(`${prefix}-${name}`);
      if (input && !input.edited && input.value !== String(value)) input.value = value;
    }
  }
  showTiles(status);
  showFacts(status);
  $("notes").textContent = [`Method: ${status.method}.`, ...(status.learner.notes ?? [])].join(" ");
  fill($("events"), [...status.recent].reverse(), ({ time, level, event, message }) => {
    const when = new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
    const kind = element("span", { className: `pill ${{ error: "bad", warning: "warn" }[level] ?? ""}` }, event);
    return element("li", {}, element("time", { dateTime: time }, when), kind, element("p", {}, message));
  });
}

function showTiles(status) {
  const sensors = Object.entries(rig.sensors).map(([name, { unit, range, goal, limit }]) => {
    const aim = typeof goal === "string" ? `${goal} ${number(status.setpoints[goal])}` : goal !== null && `goal ${goal}`;
    const limits = ["min", "max"].filter((end) => limit?.[end] !== undefined).map((end) => `${end}\u00a0${limit[end]}`);
    const alarm = Object.entries({ "past its limit": status.past_limit, "not believed": status.false_reading })
      .find(([, remark]) => remark?.startsWith(`${name} `))?.[0];
    const note = [alarm ?? aim, ...limits].filter(Boolean).join(" · ");
    return [name, reading(status.readings[name], range), unit, note, alarm ? "bad" : ""];
  });
  const actuators = Object.entries(rig.actuators).map(([name, { unit, safe }]) => {
    const output = status.outputs[name];
    return [name, number(output), unit, output === safe ? "output · safe" : "output"];
  });
  const score = "reward" in status ? "reward" : "cost";
  const totals = [
    [score, status[score]?.toPrecision(3) ?? "–", "", "of the last step"],
    ["steps", count(status.steps), "", `one every ${duration(rig.period)}`],
  ];
  fill($("tiles"), [...sensors, ...actuators, ...totals], ([name, value, unit, note, tone = ""]) => {
    const lines = [element("p", {}, element("b", {}, value), unit), element("p", { className: "quiet" }, note)];
    return element("div", { className: `tile ${tone}` }, element("h3", {}, name), ...lines);
  });
}

function showFacts({ link, disk, lateness: { bounds, counts }, events, overruns, uptime }) {
  const within = bounds[counts.findIndex((ticks) => ticks >= 0.99 * counts.at(-1))];
  const late = within ? `within ${number(1000 * within)} ms` : `over ${bounds.at(-1)} s late`;
  const facts = {
    Port: `${link.port} (${link.connected ? "connected" : "lost"})`,
    Device: link.identity,
    Reconnects: count(link.reconnects),
    Glitches: count(events.glitch ?? 0),
    "Missed ticks": count(overruns),
    "99% of ticks": counts.at(-1) ? late : "–",
    Recording: (disk.error ? "NO" : "yes") + (disk.lost_rows ? `; ${count(disk.lost_rows)} rows lost` : ""),
    "Up for": duration(Math.round(uptime)),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  fill($("facts"), known, ([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}

async function poll() {
  try {
    const order = ++sent;
    const status = await call("status");
    if (!rig || document.body.classList.contains("stale")) {
      rig = await call("rig"); // the service may have come back with another
      build();
      drawTraces().then(drawLearning);
      if (token) unlock(token);
    }
    if (order > shown) show(status);
    $("locked").textContent = "View only.";
  } catch (error) {
    document.body.classList.add("stale");
    if (error.status === 401) {
      $("unlock").hidden = false;
      $("locked").textContent = "This service is private.";
      showState("locked", "warn");
      showBanners([]);
    } else {
      showState("no answer", "bad");
      showBanners([["bad", "The service does not answer.", "What this page shows is out of date. It keeps trying."]]);
    }
  }
}

async function drawFrom(which, container, outputs) {
  if (!rig || document.hidden) return;
  const answer = await call(`charts/${which}`).catch(() => null); // the status says what is wrong
  if (answer && (which === span || !outputs)) await draw(container, answer.figures, outputs);
}
const drawTraces = () => drawFrom(span, $("traces"), Object.keys(rig?.actuators ?? {}));
const drawLearning = () => drawFrom("learning", $("learning"));

function repeat(work, milliseconds) {
  work().finally(() => setTimeout(repeat, milliseconds, work, milliseconds));
}

$("stop").onclick = stop;
for (const button of $("modes").children) {
  button.onclick = () => change("mode", { mode: button.dataset.mode }, ({ mode }) => MODES[mode][1]);
}
$("unlock").onsubmit = async (event) => {
  event.preventDefault();
  await unlock($("token").value.trim());
  $("token").value = "";
  if (!token) return tell("That is not this run's token.", "bad");
  $("stop").focus();
  tell("Unlocked.", "good");
  retry?.();
  retry = null;
};
addEventListener("hashchange", unlockFromAddress);
await unlockFromAddress();
repeat(poll, 500);
repeat(drawTraces, 1000);
repeat(drawLearning, 5000);
