"""Warm actors over a list of videos, with retries, resuming and claims. It knows nothing of poses."""
