"""Importing this registers `RigEnv` with Gymnasium, as in `gymnasium.make("qloop.envs:qloop/Rig-v0", rig="heater")`."""

import gymnasium

ID, ENTRY_POINT = "qloop/Rig-v0", "qloop.controller.runtime.gym_env:RigEnv"

gymnasium.register(ID, ENTRY_POINT)
