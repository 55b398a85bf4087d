"""The language of `filter_function` and `goodness_function`."""
