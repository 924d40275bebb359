"""Human labels: a blind random sample of answers, a widget and a spreadsheet to label it in."""

from promptlab.labels.sample import Labels, label

__all__ = ["Labels", "label"]
