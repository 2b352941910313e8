"""One supervised child process: its environment, its logs and its clean end."""
