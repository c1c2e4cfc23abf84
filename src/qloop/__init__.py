"""Learn to control a physical device by Q-learning. docs/python.md describes this API."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, so that `import qloop` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
