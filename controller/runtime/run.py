"""A bounded run: learn on a device for a while, and end safe."""

import math
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import Say, open_device
from qloop.controller.runtime.host import awake, punctual
from qloop.controller.runtime.session import Session
from qloop.controller.runtime.signals import stopped_by_signals
from qloop.controller.store.reader import RunPath
from qloop.controller.store.status import status
from qloop.drivers.connect import adopt
from qloop.drivers.device import Device
from qloop.drivers.errors import InputError

HARDWARE_STEPS = 720  # of a run in real time that is given no length


def run(
    rig: RigSource,
    out: RunPath | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    sim: bool = False,
    port: str | None = None,
    device: Device | None = None,
    seed: int = 0,
    prior: RunPath | None = None,
    from_start: bool = False,
    say: Say = lambda text: print(text, file=sys.stderr),
    watch: Callable[[Session, int], AbstractContextManager[object]] | None = None,
) -> dict[str, Any]:
    """Learn for `steps` transitions or `seconds` of device time, and return the run's `status`.

    The run is kept in `out`, by default runs/NAME; one that exists is continued. `device`, if given, is used in
    place of the rig's own and closed afterwards. Ctrl-C, SIGTERM and SIGHUP end the run early and cleanly.
    Schedules go on from where they were, unless `from_start`.
    """
    rig = load_rig(rig)
    if steps is not None and seconds is not None:
        raise InputError("give either --steps or --for, not both")
    if (steps is not None and steps < 0) or (seconds is not None and not 0 <= seconds < math.inf):
        raise InputError("the length of a run must be 0 or more")
    out = default_folder(rig) if out is None else out
    with ExitStack() as stack:
        session = stack.enter_context(Session(rig, out, seed))
        session.require_clear()
        if prior is not None:
            session.adopt(prior)
        with (
            adopt(device, rig.spec)
            if device
            else open_device(rig, sim=sim, port=port, seed=session.seed, say=say) as device
        ):
            loop = session.attach(device)
            stack.enter_context(stopped_by_signals(loop.stop))
            schedules = session.schedules
            for name, follower in schedules.followers.items():
                if from_start:
                    schedules.restart(name)
                elif follower.held is not None or (follower.finished and follower.programme):
                    say(f"The schedule of {name} stands at {follower.value:g}; --from-start begins it again.")
            to_the_end = False
            if steps is None and seconds is None:
                steps = session.learner.default_steps if device.clock.virtual else HARDWARE_STEPS
                if to_the_end := bool(not (device.clock.virtual or rig.episode) and schedules.remaining()):
                    steps, schedules.on_end = schedules.remaining(), loop.stop  # a firing is not cut off halfway
            if not device.clock.virtual:
                stack.enter_context(awake())
                stack.enter_context(punctual())
            if watch:
                stack.enter_context(watch(session, round((seconds or 0) / rig.period) if steps is None else steps))
            session.control(
                loop, sys.maxsize if steps is None or to_the_end else steps, math.inf if seconds is None else seconds
            )
    return status(out) | {"interrupted": loop.stopping and not (to_the_end and not schedules.remaining())}


def default_folder(rig: Rig) -> Path:
    return Path("runs", re.sub(r"[^\w-]+", "-", rig.name).strip("-") or "rig")
