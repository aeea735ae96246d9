"""Spelling of API parameters as command-line options in errors and warnings."""

from collections.abc import Callable
from typing import Any

from stormgen.errors import Message, MessageLike, Parameter

_command_group_loaders: list[Callable[[], Any]] = []


def register_options(running_group: Any, load_full_group: Callable[[], Any]) -> None:
    """Set the commands in which a parameter is looked up, by the name of the command function's argument.

    `load_full_group` is called only for a parameter that no command in `running_group` has.
    """
    _command_group_loaders[:] = [lambda: running_group, load_full_group]


def _find_option(parameter_name: str) -> Any:
    for load_group in _command_group_loaders:
        options = {
            option.name: option for command in load_group().commands.values() for option in command.params
        }
        if parameter_name in options:
            return options[parameter_name]
    return None


def format_option(parameter: Parameter) -> str:
    """Return the option that sets `parameter`, or its Python spelling if no command has one."""
    option = _find_option(parameter.name)
    if option is None:
        return str(parameter)
    if option.param_type_name == "argument":
        return (option.metavar or option.name.upper()).strip("[].")
    if parameter.value is False and option.secondary_opts:
        return option.secondary_opts[0]
    if parameter.value is None or isinstance(parameter.value, bool):
        return option.opts[0]
    return f"{option.opts[0]} {_format_value(parameter.value)}"


def _format_value(value: object) -> str:
    """Return `value` as a user would type it on the command line."""
    match value:
        case list() | tuple():
            return ",".join(map(_format_value, value))
        case float():
            return f"{value:.10g}"
        case str() if not value or " " in value:
            return f'"{value}"'  # Unlike single quotes, these work in every shell.
        case _:
            return str(value)


def format_message(message: MessageLike) -> str:
    """Return the text of `message` with its parameters spelled as options."""
    return Message(message).format(format_option)
