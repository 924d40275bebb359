"""Live traffic: assignment, request logs, A/B tests, rollouts and incidents.

The public names are listed in `__init__.pyi`. They load on first use, so that assigning, serving
and logging import no NumPy or pandas.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
