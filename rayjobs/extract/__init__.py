"""The main job: plan segments, run them on warm actors, and blame the right thing for a fault."""
