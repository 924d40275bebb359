"""Prompts as versioned files that move through stages on evidence."""
