"""From a table to a model's trees."""
