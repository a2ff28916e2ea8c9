"""`python -m gpuami`."""

from gpuami.cli import main

main(prog_name="gpuami")
