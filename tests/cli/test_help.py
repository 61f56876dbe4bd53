import re

import click
import pytest
from click.testing import CliRunner

from shim.cli import COMMANDS, shim
from shim.cli.options import GroupedCommand
from shim.cli.scenario import scenario

SCREENS = ["", *COMMANDS, *(f"scenario {name}" for name in scenario.commands)]


def help_of(words):
    result = CliRunner().invoke(shim, [*words.split(), "--help"], terminal_width=78)  # click's, at 80 columns
    assert result.exit_code == 0
    return result.output


def sections(screen):
    """The flags under each heading."""
    found = re.findall(r"^(\S.*):\n((?:  .*\n)+)", screen, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.MULTILINE) for heading, rows in found}


@pytest.mark.parametrize("words", SCREENS)
def test_a_screen_fits_80_columns_in_short_lists(words):
    screen = help_of(words)

    assert max(map(len, screen.splitlines())) <= 80
    assert max(map(len, sections(screen).values())) <= 8


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_is_listed_once(name):
    options = [param for param in shim.get_command(None, name).params if isinstance(param, click.Option)]
    listed = [flag for flags in sections(help_of(name)).values() for flag in flags]

    assert sorted(listed) == sorted(["--help", *(option.opts[-1] for option in options if not option.hidden)])


@pytest.mark.parametrize("name", ["chaos", "run", "serve"])
def test_the_long_screens_leave_no_option_without_a_job(name):
    assert sections(help_of(name))["Options"] == ["--config", "--help"]


def test_a_command_can_move_a_shared_flag_and_add_to_a_shared_heading():
    chaos = sections(help_of("chaos"))

    assert chaos["Limits of a run"] == ["--timeout", "--max-calls"]
    assert chaos["Where calls go"] == ["--replies", "--upstream", "--upstream-ca", "--replay"]
    assert "--max-calls" in sections(help_of("run"))["Budgets"]


def test_sections_line_up_and_say_what_can_be_repeated():
    @click.command(cls=GroupedCommand, groups={"Toppings": ["with"], "Unused": []})
    @click.option("--with", metavar="FOOD", multiple=True, help="Add this.")
    @click.option("--secret", hidden=True)
    def pizza(**flags): ...

    assert CliRunner().invoke(pizza, ["--help"]).output.splitlines()[2:] == [
        "Options:",
        "  --help                    Show this message and exit.",
        "",
        "Toppings:",
        "  --with FOOD               Add this. Repeatable.",
    ]
