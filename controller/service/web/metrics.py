"""A status as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from qloop.controller.service import MODES


def registry_of(status: dict[str, Any], pid: int) -> CollectorRegistry:
    """The process_ metrics are those of the process that runs the loop."""
    registry = CollectorRegistry()
    ProcessCollector(pid=lambda: pid, registry=registry)
    registry.register(_Status(status))
    return registry


class _Status(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        it = self._status
        link, disk, late = it["link"], it["disk"], it["lateness"]
        info = GaugeMetricFamily("qloop_info", "What is served.", labels=["rig", "method", "simulated"])
        info.add_metric([it["rig"], it["method"], str(bool(it["simulated"])).lower()], 1)
        yield info
        for name, meaning, value in (
            ("healthy", "1 unless stalled, disconnected, tripped or deleted.", it["healthy"]),
            ("stalled", "1 if the loop has stopped answering.", "stalled" in it["problems"]),
            ("connected", "1 if the device is connected.", link["connected"]),
            ("tripped", "1 if a safety trip is latched.", bool(it["trip"])),
            ("past_limit", "1 while a reading is past a limit.", bool(it["past_limit"])),
            ("recording", "0 while the disk refuses the run.", not disk["error"]),
            ("cost", "The cost of the last step.", it.get("cost")),
            ("reward", "The reward of the last step.", it.get("reward")),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"qloop_{name}", meaning, value)
        for name, meaning, value in (
            ("steps", "Transitions in the run.", it["steps"]),
            ("overruns", "Ticks that were missed, or whose outputs came late.", it["overruns"]),
            ("reconnects", "Times that the device has come back.", link["reconnects"]),
            ("lost_rows", "Rows given up while the disk refused them.", disk["lost_rows"]),
        ):
            yield CounterMetricFamily(f"qloop_{name}", meaning, value)
        modes = {mode: mode == it["mode"] for mode in MODES}
        yield _each(GaugeMetricFamily("qloop_mode", "1 for the present mode.", labels=["mode"]), modes)
        phases = {phase: phase == it["phase"] for phase in ("probing", "learning", "learned")}
        yield _each(GaugeMetricFamily("qloop_phase", "1 for how far learning has come.", labels=["phase"]), phases)
        yield _each(CounterMetricFamily("qloop_events", "Events in the run.", labels=["kind"]), it["events"])
        for name, label in (("reading", "sensor"), ("setpoint", "setpoint"), ("output", "actuator")):
            family = GaugeMetricFamily(f"qloop_{name}", f"The present {name}.", labels=[label, "unit"])
            yield _each(family, it[f"{name}s"], it["units"])
        buckets = list(zip([*map(str, late["bounds"]), "+Inf"], late["counts"], strict=True))
        yield HistogramMetricFamily("qloop_tick_lateness_seconds", "How late ticks began.", buckets, late["sum"])


def _each(
    family: GaugeMetricFamily | CounterMetricFamily,
    values: Mapping[str, float | None],
    units: Mapping[str, str] | None = None,
) -> Metric:
    for name, value in values.items():
        if value is not None:
            family.add_metric([name, units[name]] if units else [name], value)
    return family
