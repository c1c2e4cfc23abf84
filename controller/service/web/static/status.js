// What the service says of itself: the state, banners, tiles, facts and events.

import { $, element, fill, write } from "./dom.js";
import { clock, count, duration, number, progress, reading, sentence, standing, withUnit } from "./words.js";

const TITLES = {
  stalled: "Stalled.",
  disconnected: "No device.",
  deleted: "Not recording.",
  limit: "Past a limit.",
  "false reading": "False readings.",
  "sensor check": "A sensor is in doubt.",
  glitch: "The link is unsteady.",
  ramp: "A ramp is too steep.",
  disk: "Not recording.",
};

export function showStatus(status, rig, clear) {
  const [word, tone] = standing(status);
  showState(rig, word, tone, Boolean(status.problems.stalled));
  $("simulated").hidden = !status.simulated;
  showBanners(banners(status), clear);
  const [title, words] = progress(status, rig);
  write($("phase"), title);
  write($("outlook"), words);
  showTiles(status, rig);
  showFacts(status);
  write($("notes"), [`Method: ${status.method}.`, ...(status.learner.notes ?? [])].join(" "));
  fill($("events"), [...status.recent].reverse(), ({ time, level, event, message }) => {
    const kind = element("span", { className: `pill ${{ error: "bad", warning: "warn" }[level] ?? ""}` }, event);
    return element("li", {}, element("time", { dateTime: time }, clock(time)), kind, element("p", {}, message));
  });
}

/** There is no status, because the service is `locked` to us or does not answer. */
export function showSilence(rig, locked) {
  showState(rig, locked ? "locked" : "no answer", locked ? "warn" : "bad", true);
  showBanners(
    locked ? [] : [["bad", "The service does not answer.", "What this page shows is out of date. It keeps trying."]],
  );
  write($("meaning"), "The outputs are not known.");
}

function showState(rig, words, tone, stale) {
  write($("state"), words);
  $("state").className = `pill ${tone}`;
  document.title = `${rig?.name ?? "qloop"}: ${words}`;
  document.body.classList.toggle("stale", stale);
}

function banners({ problems, warnings, link, trip, tripped_at }) {
  const problem = ([name, cause]) => {
    if (name === "stalled") return ["bad", TITLES[name], `The numbers below are old: ${cause}.`];
    if (name !== "tripped")
      return ["bad", TITLES[name], cause, name === "disconnected" && link.stranger && !trip && "Use this device"];
    const title = tripped_at ? `Safety trip at ${clock(1000 * tripped_at)}.` : "Safety trip.";
    return ["bad", title, `At that time: ${cause}.`, "Clear the trip"];
  };
  const warning = ([name, cause]) => [name === "disk" ? "bad" : "warn", TITLES[name], cause];
  return [...Object.entries(problems).map(problem), ...Object.entries(warnings).map(warning)];
}

/** A banner's button outlasts changes in the others, so that it can be pressed while they change. */
function showBanners(all, clear) {
  const banner = ([tone, title, words, action]) => {
    const text = element("p", {}, element("b", {}, title), " ", sentence(words));
    const buttons = action
      ? [element("fieldset", { disabled: !$("unlock").hidden }, element("button", { onclick: clear }, action))]
      : [];
    return element("div", { className: `banner ${tone}` }, text, ...buttons);
  };
  fill(
    $("problems"),
    all.filter(([tone]) => tone === "bad"),
    banner,
  );
  fill(
    $("warnings"),
    all.filter(([tone]) => tone !== "bad"),
    banner,
  );
}

function showTiles(status, rig) {
  const sensors = Object.entries(rig.sensors).map(([name, { unit, range, goal, band, limit }]) => {
    const aim =
      typeof goal === "string" ? `${goal} ${reading(status.setpoints[goal], range)}` : goal !== null && `goal ${goal}`;
    const limits = ["min", "max"].filter((end) => limit?.[end] !== undefined).map((end) => `${end}\u00a0${limit[end]}`);
    const alarm = Object.entries({ "past its limit": status.past_limit, "not believed": status.false_reading }).find(
      ([, remark]) => remark?.startsWith(`${name} `),
    )?.[0];
    const comfort = band && `band ${band.map((edge, i) => edge ?? (i ? "∞" : "−∞")).join(" to ")}`;
    const note = [alarm ?? (aim || comfort), ...limits].filter(Boolean).join(" · ");
    return [name, reading(status.readings[name], range), unit, note, alarm ? "bad" : ""];
  });
  const actuators = Object.entries(rig.actuators).map(([name, { unit, safe }]) => {
    const [output, held] = [status.outputs[name], status.held[name]];
    const note = output === null ? "not known" : held ? `held: ${held}` : output === safe && "safe";
    return [name, number(output, 4), unit, note ? `output · ${note}` : "output", held ? "warn" : ""];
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

function showFacts({ link, disk, problems, lateness: { bounds, counts }, events, overruns, uptime }) {
  const within = bounds[counts.findIndex((ticks) => ticks >= 0.99 * counts.at(-1))];
  const late = within ? `within ${withUnit(1000 * within, "ms")}` : `over ${bounds.at(-1)} s late`;
  const recording = disk.error ? "NO" : problems.stalled ? "no: stalled" : link.connected ? "yes" : "no: no device";
  const facts = {
    Port: `${link.port} (${link.connected ? "connected" : "lost"})`,
    Device: link.identity,
    Reconnects: count(link.reconnects),
    Glitches: count(events.glitch ?? 0),
    "Missed ticks": count(overruns),
    "99% of ticks": counts.at(-1) ? late : "–",
    Recording: recording + (disk.lost_rows ? `; ${count(disk.lost_rows)} rows lost` : ""),
    "Up for": duration(Math.round(uptime)),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  fill($("facts"), known, ([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}
