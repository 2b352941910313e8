"""The actors of a run: what each does, and how the driver places and follows them."""
