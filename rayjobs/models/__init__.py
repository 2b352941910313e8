"""The model catalogue: fetch, verify, convert and cache."""
