"""A model as text, pictures and SQL. Matplotlib and sqlglot are imported only when they are used."""

from gpuami.exports.text import explain, to_rules, to_text

__all__ = ["explain", "to_rules", "to_text"]
