"""Prompts as code: release files, their stages, and the check that guards them."""
