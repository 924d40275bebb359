"""Human labels: a blind sample, a widget and a spreadsheet for it, and calibrating a judge."""
