"""A saved model in another form."""

from dataclasses import dataclass, field
from typing import Any

from gpuami.exports import to_dot, to_rules, to_sql, to_svg, to_text
from gpuami.jobs.job import Job, Listener, Result
from gpuami.tree.file import load_model

EXPORTS: dict[str, Any] = {"text": to_text, "rules": to_rules, "dot": to_dot, "svg": to_svg, "sql": to_sql}


@dataclass(frozen=True, kw_only=True)
class Show(Job):
    """`settings` are arguments of the function that `EXPORTS` has for `format`."""

    model: str
    format: str = "text"
    settings: dict[str, Any] = field(default_factory=dict)

    def _work(self, listener: Listener) -> Result:
        model = load_model(self.model)
        if model.algorithm == "forest" and self.format != "text":
            raise ValueError(f"--format {self.format} needs a single tree, but {self.model} is a forest")
        text = EXPORTS[self.format](model, **self.settings).removesuffix("\n")
        return self._deliver({"leaves": sum(tree.n_leaves for tree in model.trees)}, text)
