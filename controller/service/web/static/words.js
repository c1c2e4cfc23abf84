// Numbers, times and the service's state, in words.

export const number = (value, digits = 6) =>
  value?.toLocaleString("en", { maximumSignificantDigits: digits, useGrouping: false }) ?? "–";
export const count = (value) => value.toLocaleString("en");
export const withUnit = (value, unit, digits) => `${number(value, digits)} ${unit}`.trim();
export const sentence = (words) => (words.endsWith(".") ? words : `${words}.`);
export const clock = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

/** To about a five-hundredth of the sensor's range. */
export function reading(value, [low, high]) {
  const digits = Math.min(8, Math.max(0, Math.ceil(2.7 - Math.log10(high - low || 1))));
  return value?.toFixed(digits) ?? "–";
}

export const unitFor = (seconds) =>
  [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];

export function duration(seconds) {
  const [size, unit] = unitFor(seconds);
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}

/** The state in a word, its tone, and what it means for the outputs. It claims only what the device has confirmed. */
export function standing({ problems, pending, mode, phase, has_policy, warnings, healthy }) {
  const then = mode === "paused" ? "it stays paused" : `the mode is ${mode}`;
  if (problems.stalled) return ["stalled", "bad", "The loop does not answer, so the outputs are not known."];
  if (problems.disconnected) {
    const words = `There is no device, so the outputs are not known: check them yourself. Once it is back, ${then}.`;
    return [problems.tripped ? "tripped" : "disconnected", "bad", words];
  }
  if (pending) return ["changing", "warn", "The device has not confirmed the change yet."];
  if (problems.tripped) return ["tripped", "bad", `The outputs stay safe until the trip is cleared. Then ${then}.`];
  const [word, tone, words] = {
    paused: ["paused", "warn", "The outputs are safe. Choose a mode to carry on."],
    manual: ["manual", "warn", "You choose the outputs. The limits still apply."],
    hold: !has_policy
      ? ["no policy", "warn", "There is no policy to hold yet, so the outputs stay safe. Choose Learn."]
      : ["holding", "good", "It controls the device with the policy frozen."],
    learn:
      phase === "probing"
        ? [phase, "busy", "It tries the outputs, to see how the device answers."]
        : [phase, phase === "learned" ? "good" : "busy", "It controls the device and keeps learning."],
  }[mode];
  return [word, !healthy ? "bad" : Object.keys(warnings).length ? "warn" : tone, words];
}

/** How far learning has come, and how well the policy does. */
export function progress({ phase, remaining, lately, mode, units }, rig) {
  const time = (steps) => duration(steps * rig.period);
  const waiting = phase !== "learned" && mode !== "learn";
  const words = [];
  const title = waiting
    ? "Not learning."
    : { probing: "Probing the device.", learning: "Learning.", learned: "Learned." }[phase];
  if (waiting) words.push("It learns only in Learn mode.");
  else if (phase !== "learned" && remaining) words.push(`About ${time(remaining)} to go (${count(remaining)} steps).`);
  else if (phase === "probing") words.push("How long learning will take is known once it has answered.");
  if (lately && phase !== "probing") {
    const errors = Object.entries(lately.error).map(
      ([name, it]) => `${name} was off by ${withUnit(it, units[name], 2)} on average`,
    );
    for (const [name, it] of Object.entries(lately.outside))
      errors.push(`${name} was outside its band ${number(100 * it, 2)}% of the time`);
    const score = "cost" in lately ? "cost" : "reward";
    const result = errors.join(", ") || `the mean ${score} of a step was ${number(lately[score], 3)}`;
    words.push(`Over the last ${time(lately.steps)}, ${result}.`);
  }
  return [title, words.join(" ")];
}
