"""The frozen values of an experiment: templates, variants, cases and gates."""
