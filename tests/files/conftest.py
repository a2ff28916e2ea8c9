import numpy as np
import pandas as pd
import pytest

from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model, read_training
from tests.tables import conform_table


class Files:
    """Writes small files and reads them back as plain Python values."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, content, name="data.csv"):
        if not isinstance(content, str | bytes):
            return content
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def train(self, content, **options):
        return read_training(self.write(content), ReadOptions(**options))

    def rows(self, content, **options):
        """Each row's features and then its label, with None for missing."""
        data = self.train(content, **options)
        X = pd.DataFrame(data.X.toarray() if hasattr(data.X, "toarray") else data.X).astype(object)
        return [[*row, label] for row, label in zip(X.where(X.notna(), None).values, data.y, strict=True)]

    def refusal(self, content, **options):
        with pytest.raises(ValueError) as error:
            self.train(content, **options)
        assert str(error.value).isprintable()
        return str(error.value)

    def apply(self, trained, content, chunk_cells=1 << 20, **options):
        """The numbers that a model of `trained` would see in `content`, with -9 for missing."""
        schema, _ = trained.learn()
        path = self.write(content, "new.csv")
        chunks = read_for_model(
            path, schema, ReadOptions(**options), target=trained.target, chunk_cells=chunk_cells
        )
        parts = [conform_table(chunk.features, schema) for chunk in chunks if chunk.X.shape[0]]
        if not parts:
            return []
        matrix = np.vstack([part.toarray() if hasattr(part, "toarray") else part for part in parts])
        return np.nan_to_num(matrix.astype(float), nan=-9).tolist()


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
