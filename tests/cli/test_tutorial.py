import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_commands_run_and_print_what_is_shown(run):
    blocks = re.findall(
        r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL
    )
    commands = set()
    for name, language, content in blocks:
        if language != "console":
            Path(name).write_text(content)
            continue
        for line, shown in re.findall(r"\$ gpuami (.*)\n((?:[^$].*\n)*)", content):
            assert run(line).stdout == shown or not shown, line
            commands.add(line.split()[0])
    assert commands == {"train", "predict", "evaluate", "rank", "pairs", "show", "batch"}
