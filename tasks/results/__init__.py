"""Published results: tidy tables of aggregates."""
