"""Errors and warnings about user input, with parameter names that each interface spells its own way."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from string.templatelib import Template, convert

_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")


@dataclass(frozen=True, slots=True)
class Parameter:
    """A reference to a parameter of the public API, for interpolation into a message template.

    `t"give {Parameter('units', 'mm/h')}"` reads "give units='mm/h'" in Python, "give --units mm/h" on the
    command line, and names the corresponding key in a study file.
    """

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"{self.name}={self.value!r}"


type ParameterFormatter = Callable[[Parameter], str]
type MessageLike = str | Template | Message


class Message:
    """One line of text whose parameter references are formatted only when it is displayed.

    A template may interpolate a `Parameter`, another template, a `Message`, or a StormGen error or warning.
    Any other value is formatted at once, as an f-string would format it.
    """

    def __init__(self, message: MessageLike) -> None:
        self.parts = tuple(_split_message(message))

    def format(self, format_parameter: ParameterFormatter = str) -> str:
        """Return the text with each parameter spelled by `format_parameter` and URL passwords masked."""
        text = "".join(part if isinstance(part, str) else format_parameter(part) for part in self.parts)
        return _URL_PASSWORD.sub(r"\1***@", text)

    def __str__(self) -> str:
        return self.format()

    def __repr__(self) -> str:
        return repr(self.format())


class _MessageException(Exception):
    """An exception that holds a `Message`."""

    def __init__(self, message: MessageLike) -> None:
        self.message = Message(message)
        super().__init__(self.message)


class StormGenError(_MessageException):
    """Invalid input or an impossible request, as distinct from a defect in StormGen.

    Parameters
    ----------
    message : str or Template
        One line that gives the input, the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     stormgen.generate(hours=0)
    ... except stormgen.StormGenError as error:
    ...     print(error)
    """


class StormGenWarning(_MessageException, UserWarning):
    """The result is valid, but has a limitation that a reviewing engineer should know.

    Parameters
    ----------
    message : str or Template
        One line that describes the limitation.

    Examples
    --------
    >>> warnings.simplefilter("error", stormgen.StormGenWarning)
    """


def _split_message(message: MessageLike | Parameter | _MessageException) -> Iterator[str | Parameter]:
    match message:
        case str() | Parameter():
            yield message
        case Message():
            yield from message.parts
        case _MessageException():
            yield from message.message.parts
        case Template():
            for item in message:
                if isinstance(item, str):
                    yield item
                elif isinstance(item.value, Parameter | Template | Message | _MessageException):
                    yield from _split_message(item.value)
                else:
                    yield format(convert(item.value, item.conversion), item.format_spec)


@contextmanager
def require_extra(extra: str, feature: MessageLike) -> Iterator[None]:
    """Convert an ImportError in the block into an error that gives the install command for `extra`."""
    try:
        yield
    except ImportError as error:
        raise StormGenError(
            t"{feature} requires the `{extra}` extra: in your clone of StormGen, run "
            t'pip install ".[{extra}]"; if you installed a wheel or a URL, run '
            t'pip install "stormgen[{extra}]".'
        ) from error
