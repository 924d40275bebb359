"""Secrets and personal data: finding them, and keeping them out of what is stored."""
