// Draws the service's figures. plotly.js is large, so it is loaded only once the controls work.

const touch = matchMedia("(pointer: coarse)").matches;
const CONFIG = { responsive: true, displayModeBar: false, showTips: false };
const TRACE_MARGIN = 62; // the same for all, so that their time axes line up

const plotly = new Promise(function load(loaded) {
  const script = Object.assign(document.createElement("script"), { src: "static/plotly.js" });
  script.onload = () => loaded(window.Plotly);
  script.onerror = () => (script.remove(), setTimeout(load, 3000, loaded));
  document.head.append(script);
});

/** An element. Its children are elements or plain text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show these figures in a container. Those titled as one of `outputs` are drawn lower. */
export async function draw(container, figures, outputs = []) {
  const Plotly = await plotly;
  while (container.children.length > figures.length) {
    Plotly.purge(container.lastChild.lastChild);
    container.lastChild.remove();
  }
  while (container.children.length < figures.length) {
    const caption = element("figcaption", {}, element("h3"), element("p", { className: "quiet" }));
    container.append(element("figure", {}, caption, element("div", { className: "plot", role: "img" })));
  }
  for (const [index, { title, caption, data, layout }] of figures.entries()) {
    const frame = container.children[index];
    const [words, plot] = frame.children;
    frame.classList.toggle("output", outputs.includes(title));
    words.firstChild.textContent = plot.ariaLabel = title;
    words.lastChild.textContent = caption;
    layout.font.color = getComputedStyle(words.lastChild).color;
    if (outputs.length) layout.margin.l = TRACE_MARGIN;
    if (touch) layout.dragmode = false; // a finger scrolls the page
    await Plotly.react(plot, data, layout, CONFIG);
    await new Promise((next) => setTimeout(next)); // a press of Stop does not wait for the other charts
  }
}
