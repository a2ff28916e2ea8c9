"""Data files as people save them. `gpuami.files.reading` is the way in.

Nothing is imported here, so that writing a file with `atomic` does not load pandas.
"""
