"""A model as text, pictures, SQL and ONNX. Matplotlib, sqlglot and onnx are imported on first use."""

from gpuami.exports.charts import (
    FIGURE_FORMATS,
    confusion_chart,
    heat_map,
    ranking_chart,
    rates_chart,
    save_figure,
)
from gpuami.exports.dialects import DIALECTS
from gpuami.exports.dot import to_dot
from gpuami.exports.genome import association_chart, volcano_chart
from gpuami.exports.onnx import to_onnx
from gpuami.exports.plotting import plot, tree_figure
from gpuami.exports.sql import to_sql
from gpuami.exports.svg import notebook_display, to_svg
from gpuami.exports.text import explain, to_rules, to_text

__all__ = [
    "DIALECTS",
    "FIGURE_FORMATS",
    "association_chart",
    "confusion_chart",
    "explain",
    "heat_map",
    "notebook_display",
    "plot",
    "ranking_chart",
    "rates_chart",
    "save_figure",
    "to_dot",
    "to_onnx",
    "to_rules",
    "to_sql",
    "to_svg",
    "to_text",
    "tree_figure",
    "volcano_chart",
]
