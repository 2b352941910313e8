"""The decisions of a run: which task goes to which actor, and what follows from each event."""
