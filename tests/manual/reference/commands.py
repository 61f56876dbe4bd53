import click

from shim.cli import COMMANDS, shim
from shim.config.flags import OPTIONS
from tests.manual.reference import table


def commands():
    root = click.Context(shim, info_name="shim")
    return "\n\n".join(_section(name, shim.get_command(root, name), root) for name in COMMANDS)


def _section(name, command, root):
    context = click.Context(command, info_name=name, parent=root)
    parts = [f"## `{_usage(context)}`", *_paragraphs(command.help)]
    if isinstance(command, click.Group):
        inner = [click.Context(each, info_name=key, parent=context) for key, each in command.commands.items()]
        rows = [[f"`{_usage(each, with_flags=True)}`", _first_sentence(each.command)] for each in inner]
        parts.append(table(["Command", "Does"], rows))
    elif options := list(filter(_is_its_own, command.params)):
        parts.append(table(["Option", "Meaning"], [_row(option, context) for option in options]))
    return "\n\n".join(parts)


def _paragraphs(text):
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def _usage(context, with_flags=False):
    command = context.command
    words = [word for word in command.collect_usage_pieces(context) if word != "[OPTIONS]"]
    if with_flags:
        words += [f"[{option.get_help_record(context)[0]}]" for option in filter(_is_its_own, command.params)]
    return " ".join([context.command_path, *words])


def _first_sentence(command):
    return command.get_short_help_str(limit=200)


def _is_its_own(parameter):
    if not isinstance(parameter, click.Option) or parameter.hidden:
        return False
    _, shared_help = OPTIONS.get(parameter.opts[-1].removeprefix("--"), (None, None))
    return parameter.help != shared_help


def _row(option, context):
    typed, _ = option.get_help_record(context)
    return [f"`{typed}`", option.help]
