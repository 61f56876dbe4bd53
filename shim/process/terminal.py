"""One line of a terminal, written over and over."""

import shutil
import sys

import click


def rewrite_line(text: str) -> None:
    """Does nothing unless stderr is a terminal."""
    if sys.stderr.isatty():
        click.echo(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K", nl=False, err=True)
