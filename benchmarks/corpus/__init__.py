"""Reading results back: training samples and the report."""
