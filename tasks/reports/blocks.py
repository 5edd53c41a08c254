"""What a page is made of. Every string in a block is plain text, and is escaped once, by the template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from calcore.charts.marks import Chart
from tasks.reports.chart import labels, paths


class Badge(NamedTuple):
    """A status in words. Its tone adds colour and a shape, and never stands alone."""

    text: str
    tone: Literal["bad", "caution", "good", "plain"]


class Cell(NamedTuple):
    text: str = ""
    note: str = ""  # set quietly after the text, as an interval is
    href: str = ""
    badges: Sequence[Badge] = ()
    chart: Chart | None = None


Row = Sequence[Cell | str]


class Block:
    @property
    def kind(self) -> str:
        return type(self).__name__


# Whatever is empty is left out, so that `rows and Table(...)` reads as "if there are any".
Blocks = Sequence[Block | Sequence[object] | None]


@dataclass
class Text(Block):
    text: str
    style: Literal["", "answer", "note", "alert", "command"] = ""


@dataclass
class Items(Block):
    texts: Sequence[str]


@dataclass
class Links(Block):
    """Each is an address, its text, and a remark. Lighter than a table, for lists that grow every night."""

    entries: Sequence[tuple[str, str, str]]


@dataclass
class Table(Block):
    """`words` and `sites` are set flush left, and `sites` becomes a list on a phone."""

    header: Row
    rows: Sequence[Row]
    caption: str = ""
    style: Literal["numbers", "words", "sites", "large", "forest"] = "numbers"

    @property
    def stacks(self) -> bool:
        """Whether it is too wide for a phone, where each row then becomes a list under its first cell."""
        return self.style == "numbers" and len(self.header) > 4


@dataclass
class Facts(Block):
    """Labels down the left, each with what is said of it."""

    entries: Sequence[tuple[str, Blocks | str]]


@dataclass
class Figures(Block):
    """Charts, side by side where there is room."""

    charts: Sequence[Chart]


@dataclass
class Fold(Block):
    """Detail that opens on a click. A long one, such as a whole site, is printed only while it is open."""

    title: str
    blocks: Blocks
    anchor: str = ""
    badges: Sequence[Badge] = ()
    long: bool = False
    open: bool = False


@dataclass
class Section(Block):
    title: str
    guide: str  # how to read it
    blocks: Blocks
    anchor: str = ""


@dataclass
class Card(Block):
    title: str
    badges: Sequence[Badge]
    blocks: Blocks
    anchor: str = ""


@dataclass
class Page:
    title: str
    subject: str  # the plan's name, or the file's
    byline: str
    headline: str
    brief: Blocks
    sections: Sequence[Section | None]
    sections_title: str = "Technical report"
    home: str = ""  # the link to the overview
    stamp: str = ""  # a hash of what a current page was drawn from

    def html(self) -> bytes:
        sections = [section for section in self.sections if section]
        return _template().render(page=self, sections=sections).encode(errors="replace")


def first_few(header: Row, rows: Sequence[Row], noun: str, most: int = 10, caption: str = "") -> Blocks:
    """A table of sites or runs that keeps to a screen, with the rest a click away."""
    if len(rows) <= most + 2:
        return [rows and Table(header, rows, caption, "sites")]
    rest = Fold(f"The other {len(rows) - most:,} {noun}", [Table(header, rows[most:], style="sites")])
    return [Table(header, rows[:most], caption, "sites"), rest]


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # compiling takes longer than rendering does
    )
    environment.filters |= {"paths": paths, "labels": labels}
    return environment.get_template("page.html")
