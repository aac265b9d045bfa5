"""Options in titled groups, the options that commands share, and --config."""

import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from discclass.errors import DiscclassError, UsageError, format_suggestions

if TYPE_CHECKING:
    from discclass.catalog.layout import Layout
    from discclass.catalog.quantities import Labels
    from discclass.execution import Execution

SIZE_SUFFIXES = "KMGT"

Given = dict[str, Any]
FILE = click.Path(path_type=Path, readable=False)


class Option(click.Option):
    title = "Options"


def option(*names: str, **settings: Any) -> Callable[[str], Option]:
    """Like `click.option`, for use inside `group`, which supplies the title."""

    def create_option(title: str) -> Option:
        parameter = Option(names, **settings)
        parameter.title = title
        return parameter

    return create_option


def group(title: str, *options: Callable[[str], Option]) -> Callable[[click.Command], click.Command]:
    """Return a decorator that adds options under a title. Groups are listed in the order of their decorators."""

    def add_options(command: click.Command) -> click.Command:
        command.params[:0] = [create_option(title) for create_option in options]
        return command

    return add_options


class Command(click.Command):
    """A command whose help lists options by group, and shows the epilog as an example without rewrapping it."""

    def option_groups(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "title", "Help"), []).append(record)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, records in self.option_groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write("".join(f"  {line}\n" for line in (self.epilog or "").splitlines()))


class Tool(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)


class Words(click.ParamType):
    """A comma-separated list."""

    name = "A,B,C"

    def convert(self, value: Any, param: Any, ctx: Any) -> list[str]:
        return [word for part in str(value).split(",") if (word := part.strip())]


class Number(click.FloatRange):
    """A float in a range, or one of `words`. NaN, which would pass the range check, is refused."""

    def __init__(self, low: float, high: float, *words: str, **open_ends: bool) -> None:
        super().__init__(low, high, **open_ends)
        self.words = words

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value in self.words:
            return value
        if (number := super().convert(value, param, ctx)) != number:
            self.fail(f"{value} is not a number.", param, ctx)
        return number

    def _describe_range(self) -> str:
        return (
            super()._describe_range()
            if self.max is not None and self.max < 1e6
            else f"x>{'' if self.min_open else '='}{self.min}"
        )


class SampleSize(click.ParamType):
    name = "N|all"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return "all" if value == "all" else int(Number(1, 1e12).convert(value, param, ctx))


def parse_pairs(values: tuple[str, ...], name: str, form: str, separator: str = "=") -> list[tuple[str, str]]:
    """Split the values of the option `name` into (key, value). `form` shows the syntax in the error message."""
    pairs = [value.partition(separator) for value in values]
    for key, _, value in pairs:
        if not (key.strip() and value):
            raise UsageError(f"{name} {key}: write it as {form}")
    return [(key.strip(), value) for key, _, value in pairs]


def _load_config(ctx: click.Context, _parameter: click.Parameter, path: Path | None) -> None:
    """Set defaults from TOML. Top-level keys apply to every command with that option, [command] tables to one."""
    import tomllib

    if path is None:
        return
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DiscclassError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    tool = ctx.find_root().command
    assert isinstance(tool, click.Group)
    options_by_command = {
        name: {
            flag[2:]: parameter
            for parameter in command.params
            for flag in parameter.opts
            if flag.startswith("--") and flag != "--config"
        }
        for name, command in tool.commands.items()
    }
    command_options, ctx.default_map = options_by_command[str(ctx.command.name)], {}
    sections = {name: table for name, table in config.items() if isinstance(table, dict)}
    for name in sections.keys() - options_by_command:
        raise UsageError(f"{path}: there is no command [{name}] ({format_suggestions(name, options_by_command)})")
    top = {key: value for key, value in config.items() if key not in sections}
    for section, table in [(None, top), *sections.items()]:
        allowed = options_by_command[section] if section else set().union(*options_by_command.values())
        for key, value in table.items():
            if (flag := key.replace("_", "-")) not in allowed:
                raise UsageError(f"{path}: there is no option '{key}' ({format_suggestions(flag, allowed)})")
            if flag in command_options and section in (None, ctx.command.name):
                values = list(map(str, value if isinstance(value, list) else [value]))
                parameter = command_options[flag]
                ctx.default_map[str(parameter.name)] = values if parameter.multiple else ",".join(values)


table_option = option("--table", metavar="NAME", help="The table to read, by name or number, in a file of several.")
config_option = option(
    "--config",
    type=FILE,
    metavar="FILE.toml",
    is_eager=True,
    expose_value=False,
    callback=_load_config,
    help="Take defaults for any of these options from a file.",
)
overwrite_option = option("--overwrite", is_flag=True, help="Replace an existing output, whatever made it.")
quiet_option = option("--quiet", "-q", is_flag=True, help="Print no progress and no summary.")
list_option = option(
    "--input-list", type=FILE, metavar="FILE", help="A file that names more catalogues, one on each line."
)
map_option = option(
    "--map",
    "spellings",
    metavar="FROM=TO,...",
    help="Your own spellings or codes of the classes, as in 1=star,quasar=qso.",
)
where_option = option(
    "--where",
    multiple=True,
    metavar="CUT",
    help="Learn only from rows that pass, as in 'flags & 0x3 == 0' or 'mag < 24'. Replaces a survey's cuts.",
)


def running_options(*more: Callable[[str], Option]) -> Callable[[click.Command], click.Command]:
    return group(
        "Running",
        option(
            "--jobs", "-j", type=click.IntRange(1, 4096), metavar="N", help="Cores to use. [default: all those allowed]"
        ),
        option("--memory", metavar="SIZE", default="2G", show_default=True, help="About the most to use."),
        option(
            "--seed", type=click.IntRange(0), metavar="N", default=0, show_default=True, help="Of any random choice."
        ),
        *more,
        overwrite_option,
        quiet_option,
        config_option,
    )


scheduler_option = option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask scheduler at this address, or in this .json file."
)


def select_record_options(record: Any, given: Given) -> Given:
    """Return the given options that are fields of the dataclass `record`."""
    return {field.name: given[field.name] for field in fields(record) if given.get(field.name) is not None}


def build_layout(given: Given) -> Layout:
    from discclass.catalog.layout import Layout

    return Layout(**select_record_options(Layout, given))


def build_labels(given: Given, column: str) -> Labels | None:
    from discclass.catalog.quantities import Labels

    if given["spellings"] and not given[column]:
        raise UsageError(f"--map goes with --{column}")
    return Labels(given[column], given["spellings"] or "") if given[column] else None


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 500M, 2GB or 1.5GiB."""
    match = re.fullmatch(rf"\s*(\d+\.?\d*)\s*(?:([{SIZE_SUFFIXES}])I?)?B?\s*", text.upper())
    if not match:
        raise UsageError(f"--memory {text}: write a size such as 500M or 4G")
    return int(float(match[1]) * 1024 ** (SIZE_SUFFIXES.index(match[2]) + 1 if match[2] else 0))


def build_execution(given: Given) -> Execution:
    """Return the execution that the options ask for, and prepare this process for heavy array work."""
    from discclass.cli.process_settings import configure_worker, retain_freed_memory
    from discclass.cli.progress import TerminalProgress
    from discclass.execution import Execution

    retain_freed_memory()
    memory, progress = parse_size(given["memory"]), TerminalProgress(given["quiet"])
    return Execution(given["jobs"], memory, given.get("scheduler"), progress, fork=True, initializer=configure_worker)


def collect_catalog_paths(given: Given) -> list[Path]:
    from discclass.io.table import translate_read_errors

    listed_paths = []
    if path := given["input_list"]:
        with translate_read_errors(path):
            lines = (line.strip() for line in path.read_text("utf-8-sig").splitlines())
        listed_paths = [Path(line) for line in lines if line and not line.startswith("#")]
    if not (catalogs := [*given["catalogs"], *listed_paths]):
        raise UsageError("name at least one catalogue")
    return catalogs
