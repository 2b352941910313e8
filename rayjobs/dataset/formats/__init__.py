"""The files that hold poses."""
