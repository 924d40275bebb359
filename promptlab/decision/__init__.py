"""May a challenger ship? A gate applied to results, and the verdict that comes of it."""
