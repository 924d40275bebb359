"""`promptlab check`: validating prompts, and measuring those that changed."""
