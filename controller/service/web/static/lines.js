// Lines, as arrays x and y, from the stretches of a history and from what is to come. A y of null is a break.

/** A value for each stretch, drawn as steps: the area under them is right. */
export const held = (history, values) => through(history, values, (i) => [history.first[i], history.until[i]]);

/** A value for each stretch, at its middle. */
export const sampled = (history, values) => through(history, values, (i) => [(history.first[i] + history.last[i]) / 2]);

function through({ first, until }, values, times) {
  const points = values.flatMap((value, i) => {
    const own = times(i).map((time) => [time, value]);
    return until[i] < first[i + 1] ? [...own, [until[i], null]] : own;
  });
  return unzip(points);
}

/** The outline of what lies between two lines that have the same breaks. */
export function between(under, over) {
  const [lower, upper] = [under, over].map(({ x, y }) => x.map((time, i) => [time, y[i]]));
  const breaks = [-1, ...under.y.flatMap((value, i) => (value === null ? i : [])), under.y.length];
  const outlines = breaks.slice(1).flatMap((end, i) => {
    const start = breaks[i] + 1;
    return start < end
      ? [...lower.slice(start, end), ...upper.slice(start, end).reverse(), [under.x[start], null]]
      : [];
  });
  return unzip(outlines);
}

/** A schedule from its present value on. `at` gives the time of a point that is so many seconds ahead. */
export function course({ value, ramp, paused, ahead }, at) {
  const points = [[at(0), value]];
  for (const point of paused ? [] : ahead) {
    if (!ramp) points.push([at(point.in), points.at(-1)[1]]);
    points.push([at(point.in), point.value]);
  }
  return unzip(points);
}

/** The heights of a line within a view, those at its edges included. */
export function heights({ x, y }, view) {
  return y.flatMap((value, i) => {
    if (value === null) return [];
    const crossed = y[i + 1] === null ? [] : view.filter((edge) => x[i] < edge && edge < x[i + 1]);
    const ends = crossed.map((edge) => value + ((y[i + 1] - value) * (edge - x[i])) / (x[i + 1] - x[i]));
    return view[0] <= x[i] && x[i] <= view[1] ? [value, ...ends] : ends;
  });
}

const unzip = (points) => ({ x: points.map(([x]) => x), y: points.map(([, y]) => y) });
