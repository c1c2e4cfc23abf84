// plotly.js, and figures that the service has drawn. It is large, so it is loaded only once the controls work.

import { element } from "./dom.js";

export const CONFIG = { responsive: true, displayModeBar: false, showTips: false };
export const touch = matchMedia("(pointer: coarse)").matches;

export const plotly = new Promise(function load(loaded) {
  const script = element("script", { src: "static/plotly.js" });
  script.onload = () => loaded(window.Plotly);
  script.onerror = () => (script.remove(), setTimeout(load, 3000, loaded));
  document.head.append(script);
});

export async function drawFigures(container, figures) {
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
    const [words, plot] = container.children[index].children;
    words.firstChild.textContent = plot.ariaLabel = title;
    words.lastChild.textContent = caption;
    layout.font.color = getComputedStyle(words.lastChild).color;
    if (touch) layout.dragmode = false; // a finger scrolls the page
    await Plotly.react(plot, data, layout, CONFIG);
    await new Promise((next) => setTimeout(next)); // a press of Stop does not wait for the other charts
  }
}
