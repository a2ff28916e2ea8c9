"""`gpuami show`."""

from inspect import signature
from typing import Any

from gpuami.cli.command import argument, bundle, option
from gpuami.cli.job import Job, Result
from gpuami.cli.options import choice_option, count_option, format_of, format_option, split_list
from gpuami.cli.outputs import open_binary_output
from gpuami.data.labels import find_class
from gpuami.exports import DIALECTS, to_dot, to_onnx, to_rules, to_sql, to_svg, to_text, tree_figure
from gpuami.exports.charts import figure_bytes
from gpuami.tree.file import load_model

EXPORTS: dict[str, Any] = {
    "text": to_text,
    "rules": to_rules,
    "dot": to_dot,
    "svg": to_svg,
    "sql": to_sql,
    "png": tree_figure,
    "pdf": tree_figure,
    "onnx": to_onnx,
}
FOR_FORESTS = "text", "sql", "onnx"


class Show(Job):
    """Write MODEL as text, if-then rules, Graphviz DOT, a picture, an SQL query or an ONNX model."""

    model: str = argument("model")
    format: str = format_option(EXPORTS)
    # Arguments of the function that `EXPORTS` has for the format.
    settings: dict[str, Any] = bundle(
        lambda **options: {
            name: value for name, value in options.items() if value is not None and value is not False
        },
        count_option("--max-depth", "text, dot, pictures: fold deeper nodes.", least=0),
        count_option("--max-nodes", "dot, pictures: fold the smaller nodes. [default: 63 for png and pdf]"),
        option(
            "--positive",
            "text, dot, pictures: give this class's rate. [default: the later of two]",
            metavar="LABEL",
        ),
        option(
            "--feature-names", "A name for each of the model's columns.", type=split_list, metavar="NAME,..."
        ),
        option("--table", "sql: the table to select from. [default: t]", metavar="NAME"),
        choice_option("--dialect", "sql. [default: runs on SQLite and DuckDB]", DIALECTS),
        option("--keep", "sql: columns to select first.", type=split_list, metavar="COL,..."),
        option("--proba", "sql: add proba_LABEL for each class, and for one tree leaf.", is_flag=True),
    )
    hides_progress = True

    def check(self) -> None:
        self.format = self.format or format_of(self.output, EXPORTS)
        if unfit := sorted(self.settings.keys() - signature(EXPORTS[self.format]).parameters.keys()):
            raise ValueError(f"--format {self.format} has no --{unfit[0].replace('_', '-')}")

    def work(self) -> Result:
        model = load_model(self.model)
        if model.algorithm == "forest" and self.format not in FOR_FORESTS:
            raise ValueError(f"--format {self.format} needs a single tree, but {self.model} is a forest")
        settings, facts = dict(self.settings), {"leaves": model.trees.n_leaves}
        if "positive" in settings:
            settings["positive"] = model.classes[
                find_class(settings["positive"], model.classes, "--positive")
            ]
        made = EXPORTS[self.format](model, **settings)
        if isinstance(made, str):
            return self.deliver(facts, made.removesuffix("\n"))
        with open_binary_output(self.output) as file:
            file.write(made.SerializeToString() if self.format == "onnx" else figure_bytes(made, self.format))
        return Result(facts)
