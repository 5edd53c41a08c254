"""The `calwatch` command."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from calcore.errors import CalwatchError, UsageError
from flows.commands.audit import history, reproduce, verify
from flows.commands.check import check
from flows.commands.data import erase, exclude, prune, withdraw
from flows.commands.demo import demo
from flows.commands.evaluate import evaluate
from flows.commands.exits import Exit
from flows.commands.init import init
from flows.commands.models import export, models, score
from flows.commands.run import accept, backtest, run
from flows.commands.sample_size import sample_size
from flows.commands.serve import serve
from flows.commands.sites import acknowledge, close, rename, resume, suspend
from flows.commands.status import status
from flows.commands.terminal import say, show_json
from flows.commands.versions import adopt, reject, release, rollback

COMMANDS = (
    *(demo, init, check, run, accept, evaluate, backtest, serve, sample_size),
    *(status, models, release, reject, rollback, adopt, score, export),
    *(acknowledge, suspend, resume, withdraw, exclude, erase, prune),
    *(history, verify, reproduce),
)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left to itself, the parser takes the last of an option that is given twice."""
        given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in self.params:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise UsageError(
                    f"{option.opts[0]} is given {given.count(option)} times, and takes one value. Keep one."
                )
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Find and correct miscalibration in a clinical risk model. Start with `calwatch demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
site = typer.Typer(help="Rename, merge or close a site.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(site, name="site")
for group, commands in ((app, COMMANDS), (site, (rename, close))):
    for command in commands:
        group.command(cls=Command, short_help=command.__doc__)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("calwatch", version("calwatch"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print calwatch's version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    from tasks.failures import attempt, or_raise
    from tasks.workspace.files import legible

    try:
        for word in (it for it in sys.argv[1:] if legible(it) != it):  # Prefect and Arrow take only text
            raise UsageError(f"{legible(word)} holds bytes that are not UTF-8. Rename it, or type it again.")
        or_raise(attempt(None, app))
    except CalwatchError as error:
        code = Exit.after(error)
        say(str(error), "red", stderr=True)
        if "--json" in sys.argv:
            show_json({"error": str(error), "status": code})
        sys.exit(code)


if __name__ == "__main__":
    main()
