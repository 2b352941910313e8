"""The report's page: its template, and what that draws."""
