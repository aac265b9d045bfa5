"""Man pages from the commands' own definitions: python -m discclass.cli.manual DIRECTORY"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from discclass import __version__
from discclass.cli import discclass
from discclass.cli.options import Command


def escape_roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def _format_page(command: Command, ctx: click.Context) -> Iterator[str]:
    page = ctx.command_path.replace(" ", "-")
    yield f'.TH {page.upper()} 1 "" "discclass {__version__}"'
    yield from (".SH NAME", f"{page} \\- {command.get_short_help_str(200).rstrip('.')}")
    yield from (
        ".SH SYNOPSIS",
        escape_roff(" ".join([ctx.command_path, *command.collect_usage_pieces(ctx)])),
        ".SH DESCRIPTION",
    )
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield from (".PP", escape_roff(" ".join(paragraph.split())))
    sections = command.option_groups(ctx)
    if command is discclass:
        sections = {
            "Commands": [(name, subcommand.get_short_help_str(200)) for name, subcommand in discclass.commands.items()]
        } | sections
    for title, records in sections.items():
        yield f".SH {title.upper()}"
        for term, meaning in records:
            yield from (".TP", f"\\fB{escape_roff(term)}\\fR", escape_roff(" ".join(meaning.split())))
    yield from (".SH EXAMPLE", ".nf", *map(escape_roff, (command.epilog or "").splitlines()), ".fi", ".SH SEE ALSO")
    others = [name for name in ("discclass", *(f"discclass-{name}" for name in discclass.commands)) if name != page]
    yield escape_roff(", ".join(f"{name}(1)" for name in others) + ", and the Markdown pages in share/doc/discclass.")


def build_pages() -> dict[str, str]:
    """Return the roff source of each man page, by file name."""
    root = click.Context(discclass, info_name="discclass", **discclass.context_settings)
    contexts = [root, *(click.Context(command, root, name) for name, command in discclass.commands.items())]
    return {
        ctx.command_path.replace(" ", "-") + ".1": "\n".join(_format_page(ctx.command, ctx)) + "\n"
        for ctx in contexts
        if isinstance(ctx.command, Command)
    }


if __name__ == "__main__":
    for file_name, text in build_pages().items():
        Path(sys.argv[1], file_name).write_text(text)
