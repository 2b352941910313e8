"""Tools for finished datasets: render, verify, report and export."""
