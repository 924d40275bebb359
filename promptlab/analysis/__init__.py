"""Questions asked of results: which is better, what mattered, how many cases, may it ship."""
