"""How soon the page draws any span of a long run, in Chromium, and whether outputs are drawn at their mean."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browsing import chart
from support.past import record_past
from support.serving import served_heater, serving

# Zooms as a drag would, and gives the seconds until the fetched detail has been drawn.
ZOOM = """async ([start, stop]) => {
  const chart = document.getElementById("traces"), began = performance.now();
  const fetched = () => performance.getEntriesByType("resource").find((it) => it.name.includes("start="));
  performance.clearResourceTimings();
  const drawn = new Promise((done) => chart.addEventListener("drawn", () => fetched() && done()));
  Plotly.relayout(chart, { "xaxis.range": [new Date(1000 * start), new Date(1000 * stop)].map(local) });
  await drawn;
  await new Promise(requestAnimationFrame);
  return [(performance.now() - began) / 1000, fetched().duration / 1000];

  function local(date) {
    return date.toISOString().slice(0, -1).replace("T", " ");
  }
}"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    count, rig, random = parser.parse_args().rows, served_heater(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as run, sync_playwright() as playwright:
        walls, outputs = record_past(run, rig, count)
        with (
            serving(rig, run, sim=True) as service,
            playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        ):
            page = browser.new_page(timezone_id="UTC")
            page.goto(service.url)
            chart(page)
            page.locator("#learning figure").first.wait_for(timeout=120_000)
            print(f"{'rows shown':>12}  {'drawn in':>8}  {'fetched in':>10}  error of the mean output")
            for shown in np.geomspace(count - 1, 100, 6).astype(int):
                first = random.integers(count - shown)
                seconds, fetching = page.evaluate(ZOOM, walls[[first, first + shown]].tolist())
                x, y = chart(page).within("Q1")
                rows = slice(*np.searchsorted(walls, x[[0, -1]] - rig.period / 2))
                error = np.trapezoid(y, x) / np.ptp(x) - outputs[rows].mean()
                print(f"{shown:>12,}  {seconds:>6.2f} s  {fetching:>8.2f} s  {abs(error):.4f} %")


if __name__ == "__main__":
    main()
