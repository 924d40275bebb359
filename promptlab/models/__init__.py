"""Calling models: hosted, local or a function, with retries, pacing and a budget."""
