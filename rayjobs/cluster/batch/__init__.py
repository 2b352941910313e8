"""What runs in the batch jobs of a cluster."""
