"""The batched evaluator, and the measures built on it."""
