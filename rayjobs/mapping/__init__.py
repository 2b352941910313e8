"""A user's own class, as a job for the engine."""
