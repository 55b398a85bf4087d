"""Where clusters are read from and saved to."""
