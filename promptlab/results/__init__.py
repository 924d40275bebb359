"""The rows of an experiment, and the views of them that people read."""
