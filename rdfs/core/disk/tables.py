"""CSV files as spreadsheets save them."""

import csv
import io
from itertools import chain, repeat


def csv_rows(text: str, lines_above: int = 0) -> dict[str, dict[str, str]]:
    """The rows that are not blank, by their line. The first line names the columns, in any case."""
    # Spreadsheets separate by commas, semicolons or tabs, depending on the country.
    separator = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    names = [name.strip().casefold() for name in next(reader, [])]
    return {
        f"line {lines_above + reader.line_num}": dict(
            zip(names, chain(line, repeat("")), strict=False)
        )
        for line in reader
        if "".join(line).strip()
    }
