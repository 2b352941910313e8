"""Training runs: one at a time, or a folder of them."""
