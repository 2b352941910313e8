"""Shared storage: what it costs, and what happens when it fails."""
