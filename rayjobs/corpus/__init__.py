"""Reading a finished dataset back: samples, figures, checks and the report."""
