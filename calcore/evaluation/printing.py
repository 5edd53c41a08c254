"""Results as a terminal and a notebook show them."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from calcore.estimate import Estimate


def estimates_frame(estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    """One row per metric. What is undefined is NaN, beside its reason."""
    numbers = np.array([(one.value, one.low, one.high) for one in estimates.values()], dtype=np.float64)
    columns = dict(zip(("estimate", "low", "high"), numbers.T, strict=True))
    reasons = pd.array([one.reason for one in estimates.values()], dtype="str")
    return pd.DataFrame({**columns, "reason": reasons}, index=pd.Index(list(estimates), name="metric"))


@dataclass(frozen=True)
class PrintedPage:
    """Sentences, then tables whose first row is their header."""

    sentences: list[str]
    tables: list[list[list[str]]]

    def text(self) -> str:
        blocks = ["\n".join(self.sentences)]
        for rows in self.tables:
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            blocks.append(
                "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
            )
        return "\n\n".join(blocks)

    def html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            return "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in row)

        blocks = [f"<p>{escape(sentence)}</p>" for sentence in self.sentences]
        for header, *rows in self.tables:
            body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
            blocks.append(f"<table><thead><tr>{line(header, 'th')}</tr></thead><tbody>{body}</tbody></table>")
        return "\n".join(blocks)


class Printed:
    """A result that describes itself once, for both kinds of screen."""

    def page(self) -> PrintedPage:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()


def metric_rows(columns: Mapping[str, Mapping[str, Estimate]]) -> list[list[str]]:
    """A table of metrics, with a column for each set of estimates."""
    names = next(iter(columns.values()))
    return [
        ["metric", *columns],
        *([name, *(one[name].text() for one in columns.values())] for name in names),
    ]
