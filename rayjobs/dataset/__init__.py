"""Results on disk: their layout, their formats, and what each was made from."""
