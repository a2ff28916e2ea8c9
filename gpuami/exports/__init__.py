"""A model as text, pictures, SQL and ONNX. Matplotlib, sqlglot and onnx are imported on first use."""

# ruff: noqa: F401
from gpuami.exports.charts import association_chart, confusion_chart, heat_map, ranking_chart, save_figure
from gpuami.exports.dialects import DIALECTS
from gpuami.exports.onnx import to_onnx
from gpuami.exports.pictures import plot, to_dot, to_svg, tree_figure
from gpuami.exports.sql import to_sql
from gpuami.exports.text import explain, to_rules, to_text
