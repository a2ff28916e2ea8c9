"""The breadth-first builder: every open node of a level is searched, split and partitioned at once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuami.devices.engine import Engine, Progress, Roots, Step, leaves_of
from gpuami.devices.idioms import ranges
from gpuami.devices.level import Level, Paths, join_levels
from gpuami.devices.trees import Trees, concatenate, graft
from gpuami.rules.draws import derived_key
from gpuami.rules.pruning import Limits, is_open, weak_splits

Stepper = Callable[[Level], list[Step] | None]  # splits each level in the engine's place, until it gives None


def grow(
    engine: Engine, roots: Level, progress: Progress | None = None, stepper: Stepper | None = None
) -> Trees:
    """A tree from each node of `roots`.

    Each step adds a part, whose roots take the place of leaves in the parts before. Nodes that the engine
    can finish by itself are set aside, and their subtrees are the last parts.
    """
    if not stepper and engine.can_finish(roots).all():
        return concatenate(engine.finish(roots, Roots(np.arange(len(roots)), roots.paths), progress))
    parts, replaced, n_nodes, set_aside = [leaves_of(roots)], [np.empty(0, np.int64)], len(roots), []
    level = open_nodes(engine.plan.limits, replace(roots, growing=roots.paths))
    while len(level):
        if (steps := stepper(level) if stepper else None) is None:
            stepper, is_small = None, engine.can_finish(level)
            if is_small.any():
                set_aside.append(level.select(is_small))
                level = level.select(~is_small)
            if progress and len(level):
                n_open = sum(part.first_row[-1] for part in [level, *set_aside])
                progress(int(level.paths.depth[0]), 1 - n_open / roots.first_row[-1])
            steps = engine.step(level) if len(level) else []
        if not steps:
            break
        below = []
        for step in steps:
            below.append(open_children(engine.plan.limits, step, n_nodes))
            parts.append(step.trees)
            replaced.append(step.paths.number)
            n_nodes += step.trees.n_nodes
        level = join_levels(below)
        del steps, step, below  # and so the rows of the closed children
    if set_aside:
        level = join_levels(set_aside)
        parts += engine.finish(level, Roots(np.arange(len(level)), level.paths))
        replaced.append(level.paths.number)
    return graft(parts, np.concatenate(replaced))


def open_nodes(limits: Limits, level: Level) -> Level:
    paths = level.paths
    return level.select(
        is_open(limits, paths.depth, level.of_nodes(level.sums.rows), level.n_classes, paths.n_weak)
    )


def open_children(limits: Limits, step: Step, first_number: int) -> Level:
    """The children that are to be split in turn. The step's nodes are numbered from `first_number`."""
    above, trees, roots = step.paths, step.trees, step.trees.first_node[:-1]
    (children,) = (trees.parent >= 0).nonzero()
    fan_out = np.bincount(trees.parent[children])[roots]
    paths = Paths(
        depth=(above.depth + 1).repeat(fan_out),
        n_weak=weak_splits(limits, above.n_weak, trees.adjusted_gain[roots]).repeat(fan_out),
        key=derived_key(above.key.repeat(fan_out), ranges(np.zeros_like(fan_out), fan_out)),
        number=first_number + children,
        parent=above.number.repeat(fan_out),
    )
    return open_nodes(limits, replace(step.children, growing=paths))
