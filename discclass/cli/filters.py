"""The `filters` command."""

from fnmatch import fnmatchcase

import click

from discclass.cli.options import Command
from discclass.errors import DiscclassError, format_suggestions


@click.command(cls=Command, epilog="discclass filters jwst\ndiscclass filters 'vista_*'")
@click.argument("pattern", required=False, default="")
def filters(pattern: str) -> None:
    """List the named filter curves.

    These are the names for --filter BAND=CURVE. PATTERN selects those that contain it, in any letter case, and may
    have the wildcards * and ?.
    """
    from discclass.library.named_filters import list_named_filters, load_named_filter
    from discclass.report.libraries import format_filters

    packages = list_named_filters()
    names = [name for name in packages if fnmatchcase(name.lower(), f"*{pattern.lower()}*")]
    if not names:
        raise DiscclassError(f"no filter curve matches '{pattern}' ({format_suggestions(pattern, packages)})")
    click.echo("\n".join(format_filters([load_named_filter(name, name) for name in names], packages)))
