"""The folder that takes an experiment's files."""

from collections.abc import Iterable
from pathlib import Path

from gpuami.jobs.outputs import check_outputs


def plan_outputs(
    folder: str | None, names: Iterable[str], plot: str | None, inputs: Iterable[str | None]
) -> dict[str, str]:
    """The path of each named file that is wanted, checked before any work is done.

    The last name is the picture's, for which `plot` may give another path.
    """
    *_, picture = names = list(names)
    paths = {}
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = {name: str(Path(folder, name)) for name in names}
    if plot is not None:
        paths[picture] = plot
    check_outputs(["-", *paths.values()], inputs)
    return paths
