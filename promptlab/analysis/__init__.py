"""Questions asked of scores: which is better, what mattered, how many cases, at what cost."""
