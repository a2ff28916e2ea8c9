"""What a user can say about a data file."""

from dataclasses import dataclass

from gpuami.files.formats import FORMATS

CHOICES = {
    "input_format": tuple(FORMATS),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "similar": ("keep", "merge"),
    "index_base": (0, 1),
}
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE}


@dataclass(frozen=True)
class ReadOptions:
    """One field for each command-line option: messages call `skip_rows` `--skip-rows`.

    A column is given by its name, in any letter case, or by its 1-based position in the file.
    None means "work it out". `CHOICES` lists the values of the fields that have only a few.

    Attributes:
        target: The label column; by default the last. With `labels`, a column of that file.
        labels: A second file that holds the labels.
        labels_in_order: Pair its rows with the data's in order, whatever ids they have.
        categorical: Columns that are unordered whatever they hold, or `("all",)`.
        ignore: Columns to leave out.
        id: A column that names the rows, and is no feature.
        groups: A column that groups the rows, and is no feature. It may be in the file of `labels`.
        time: Likewise, a column that says when each row was seen.
        input_format: One of `FORMATS`; "csv" is any delimited text.
        encoding: Of a text file.
        delimiter: One character, "tab", or "space" for runs of spaces and tabs.
        decimal: The decimal mark.
        header: Whether the first row names the columns (`--header`, `--no-header`).
        skip_rows: The number of lines above the table.
        sheet: A workbook's sheet, by name or 1-based position.
        layer: An AnnData file's layer, or "raw", in place of its `X`.
        transpose: The file has a row for each feature. Other options name columns of the turned table.
        date_order: How to read a date such as 01/02/03.
        first_year: Two-digit years lie in the hundred years from this one.
        missing: More spellings of a missing value, in delimited text, workbooks and labels.
        not_missing: Words such as `NULL` and `?` that are categories or classes after all.
        similar: What to do with categories that differ only in case or spaces.
        number_repeats: Rename repeated column names `a`, `a.2`, `a.3`.
        many_classes: Accept a target that looks continuous, or like an identifier.
        index_base: The index of an svmlight file's first column.
        discovery: Columns are to be tested, so genotypes stay at two bits and the target may be a quantity.
        numeric_target: With `discovery`, the target is a quantity even if its numbers could be classes.
        strata: Columns whose values are crossed to group the rows. Rows that lack one are left out.
        covariates: Columns to adjust for.
        weight, frequency: Columns that say how much each row matters, and how many identical rows it
            stands for. They are no features, and may be in the file of `labels`.
        file_weights: Read the row weights of an ARFF file. Otherwise a file that has any is refused,
            except for prediction.
    """

    target: str | int | None = None
    labels: str | None = None
    categorical: tuple[str | int, ...] = ()
    ignore: tuple[str | int, ...] = ()
    id: str | int | None = None
    groups: str | int | None = None
    time: str | int | None = None
    input_format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    similar: str | None = None
    number_repeats: bool = False
    many_classes: bool = False
    index_base: int | None = None
    first_year: int | None = None
    labels_in_order: bool = False
    transpose: bool = False
    discovery: bool = False
    numeric_target: bool = False
    strata: tuple[str | int, ...] = ()
    covariates: tuple[str | int, ...] = ()
    weight: str | int | None = None
    frequency: str | int | None = None
    file_weights: bool = False
    layer: str | None = None
    not_missing: tuple[str, ...] = ()

    @property
    def named_columns(self) -> list[str | int]:
        """The columns that the options name, apart from the target."""
        given = self.id, *self.sides.values(), *self.ignore, *self.categorical
        return [column for column in given if column is not None]

    @property
    def sides(self) -> dict[str, str | int]:
        """By role, the columns that may be in either the data or the labels: "groups", "strata site"..."""
        sides = {role: getattr(self, role) for role in ("groups", "time", "weight", "frequency")}
        sides |= {f"{role} {name}": name for role in ("strata", "covariates") for name in getattr(self, role)}
        return {role: name for role, name in sides.items() if name is not None}

    def __post_init__(self) -> None:
        for field, choices in CHOICES.items():
            if getattr(self, field) not in (None, *choices):
                listed = ", ".join(map(repr, choices))
                raise ValueError(f"--{field.replace('_', '-')} must be one of {listed}")
        for field in ("categorical", "ignore", "missing", "not_missing", "strata", "covariates"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str | int) else tuple(given or ()))
        object.__setattr__(self, "missing", tuple(map(str, self.missing)))
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
                raise ValueError("--delimiter must be one ASCII character, 'tab' or 'space'")
            object.__setattr__(self, "delimiter", delimiter)
        if self.labels_in_order and self.labels is None:
            raise ValueError("--labels-in-order is for the file of --labels")
        if self.labels == "-":
            raise ValueError("--labels must be a file, not standard input")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError("--skip-rows cannot be negative")
        if self.first_year is not None and not 1000 <= self.first_year <= 9900:
            raise ValueError("--first-year must be a year of four digits, such as 1930")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is not a known text encoding") from None
