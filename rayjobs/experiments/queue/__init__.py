"""A folder of configs that any number of runners work through."""
