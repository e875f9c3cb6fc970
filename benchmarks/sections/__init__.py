"""Each section takes a `Bench`, prints its own measurements, and returns its ratios."""
