"""Learn to control a physical device by Q-learning. docs/python.md describes this API."""

import importlib
import sys

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, so that `import qloop` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if sys.modules.get("gymnasium"):  # which is too slow to import for those who do not use it
    importlib.import_module("qloop.envs")
