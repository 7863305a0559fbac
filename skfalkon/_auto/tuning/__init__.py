"""From an encoded table to weighted models: recipes, their descents and trials, and the blend."""
