"""Each platform holds its reader, its driver and its words. Entry points lead to it."""
