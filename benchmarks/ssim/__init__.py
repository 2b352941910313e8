"""The test lane and its metric."""
