from pathlib import Path
from typing import Annotated

import typer

from tiercut.cli.output import show, show_table
from tiercut.errors import InputError

WHERE = {
    "device": "each device",
    "edge": "the edge",
    "cloud": "the cloud",
    "authority": "no machine: keep it safe. Only --add needs it",
}


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put them.", show_default=False)],
    add: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add one machine to the set that is already in DIR.")
    ] = None,
    tier: Annotated[
        str | None, typer.Option(help="What the added machine is: device (the default), edge or cloud.")
    ] = None,
    days: Annotated[int, typer.Option(help="How long the certificates last.")] = 3650,
) -> None:
    """Make a private authority and certificates for mutual TLS."""
    from tiercut.transport.keys import add_key, make_keys

    if add is not None:
        show(f"Copy {add_key(folder, add, tier or 'device', days)} to that machine, and pass it as --keys.")
        return
    if tier:
        raise InputError("--tier describes the machine that --add NAME adds. Give both, or neither.")
    show_table(["copy", "to"], [(part, WHERE[name]) for name, part in make_keys(folder, days).items()])
    show("\nOn each machine, pass its folder as --keys (keys= in Python). They hold at any address.")
