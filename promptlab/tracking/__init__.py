"""The record of experiments in MLflow. Nothing else in the package imports it."""
