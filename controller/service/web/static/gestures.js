// Fingers on a time axis: one drags it and two stretch it. plotly.js has no pinch, and its drag stops the page scrolling.

/** `place(x)` is where on the axis a pointer is, from 0 to 1. `move` is given the `view` as the fingers change it. */
export function followFingers(surface, place, view, move) {
  const fingers = new Map(); // for each, where it is and the time that it holds on to
  const grip = () => {
    const [start, stop] = view();
    for (const it of fingers.values()) it.time = start + it.place * (stop - start);
  };
  surface.addEventListener("pointerdown", ({ pointerType, pointerId, clientX }) => {
    if (pointerType !== "touch") return;
    fingers.set(pointerId, { place: place(clientX) });
    grip();
  });
  surface.addEventListener("pointermove", ({ pointerId, clientX }) => {
    if (!fingers.has(pointerId)) return;
    fingers.get(pointerId).place = place(clientX);
    const [one, other] = fingers.values();
    const [start, stop] = view();
    const span = other ? (other.time - one.time) / (other.place - one.place) : stop - start;
    if (span > 0 && span < Infinity) move([one.time - one.place * span, one.time + (1 - one.place) * span]);
  });
  for (const end of ["pointerup", "pointercancel"]) {
    addEventListener(end, ({ pointerId }) => fingers.delete(pointerId) && grip());
  }
}
