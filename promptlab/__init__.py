"""Is this prompt really better, and may it ship?

The public names are listed in `__init__.pyi`. They load on first use, so that an application which
only loads and renders a release never pays for pandas, SciPy, MLflow or torch.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
