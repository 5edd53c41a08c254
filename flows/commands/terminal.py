"""What the commands print. Users' text is never read as markup, and cannot steer the terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {
    "breach": "bold red",
    "refused": "bold red",
    "stalled": "bold yellow",
    "warning": "bold yellow",
    "ok": "green",
}


def _console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    return console


def _plain(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", "" if text is None else str(text))


def say(text: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    _console(stderr=stderr).print(_plain(text), style=style, soft_wrap=True)


def show_table(columns: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False, header_style="bold"
    )
    for line in lines:
        table.add_row(*(Text(_plain(cell), STYLES.get(str(cell), "")) for cell in line))
    _console().print(table)


def show_json(content: object) -> None:
    print(json.dumps(content, indent=1, default=str, allow_nan=False))
