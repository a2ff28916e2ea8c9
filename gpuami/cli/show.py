"""`gpuami show`."""

from typing import Any

from gpuami.cli.command import argument, bundle, choice, count, flag, option
from gpuami.cli.job import Facts, Job
from gpuami.cli.options import format_of, format_option, split_list
from gpuami.cli.outputs import open_binary_output
from gpuami.data.labels import find_class
from gpuami.exports import DIALECTS, to_dot, to_onnx, to_rules, to_sql, to_svg, to_text, tree_figure
from gpuami.exports.charts import figure_bytes
from gpuami.tree.file import load_model

_OF_PICTURES = "max_depth", "max_nodes", "positive"
# Each format's function, and its arguments beside `feature_names`.
EXPORTS: dict[str, tuple[Any, ...]] = {
    "text": (to_text, "max_depth", "positive"),
    "rules": (to_rules,),
    "dot": (to_dot, *_OF_PICTURES),
    "svg": (to_svg, *_OF_PICTURES),
    "sql": (to_sql, "table", "dialect", "keep", "proba"),
    "png": (tree_figure, *_OF_PICTURES),
    "pdf": (tree_figure, *_OF_PICTURES),
    "onnx": (to_onnx,),
}
FOR_FORESTS = "text", "sql", "onnx"


class ShowCommand(Job):
    """Write MODEL as text, if-then rules, Graphviz DOT, a picture, an SQL query or an ONNX model."""

    model: str = argument("model")
    format: str = format_option(EXPORTS)
    settings: dict[str, Any] = bundle(
        dict,
        count("--max-depth", "text, dot, pictures: fold deeper nodes.", least=0),
        count("--max-nodes", "dot, pictures: fold the smaller nodes. [default: 63 for png and pdf]"),
        option("--positive", "text, dot, pictures: give this class's rate. [default: later of two]", "LABEL"),
        option("--feature-names", "A name for each of the model's columns.", "NAME,...", split_list),
        option("--table", "sql: the table to select from. [default: t]", "NAME"),
        choice("--dialect", "sql. [default: runs on SQLite and DuckDB]", DIALECTS),
        option("--keep", "sql: columns to select first.", "COL,...", split_list),
        flag("--proba", "sql: add proba_LABEL for each class, and for one tree leaf."),
    )
    hides_progress = True

    def check(self) -> None:
        self.format = self.format or format_of(self.output, EXPORTS)
        self.settings = {name: v for name, v in self.settings.items() if v is not None and v is not False}
        if unfit := sorted(self.settings.keys() - {"feature_names", *EXPORTS[self.format]}):
            raise ValueError(f"--format {self.format} has no --{unfit[0].replace('_', '-')}")

    def work(self) -> Facts:
        model, settings = load_model(self.model), self.settings
        if model.algorithm == "forest" and self.format not in FOR_FORESTS:
            raise ValueError(f"--format {self.format} needs a single tree, but {self.model} is a forest")
        if "positive" in settings:  # so that a message names the option
            find_class(settings["positive"], model.classes, "--positive")
        if isinstance(made := EXPORTS[self.format][0](model, **settings), str):
            self.deliver(made.removesuffix("\n"))
        else:
            content = made.SerializeToString() if self.format == "onnx" else figure_bytes(made, self.format)
            with open_binary_output(self.output) as file:
                file.write(content)
        return {"leaves": model.trees.n_leaves}
