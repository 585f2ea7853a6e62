"""Train, protect and attack image-manipulation detectors, and measure what transfers."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so `rdfs --help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
