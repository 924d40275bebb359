"""Prompts as code: release files, their evidence and their stages."""
