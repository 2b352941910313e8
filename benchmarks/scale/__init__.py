"""Many actors, large manifests, long videos, and how soon commands answer."""
