"""Questions to the user. They go to standard error, so that they stay out of a pipe."""

import getpass
import sys
import termios

from wakeful import InvalidRequest
from wakeful_cli.terminal import one_line


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> str:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question was seen is no answer.
    print(f"{one_line(question)} ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise KeyboardInterrupt
    return answer.strip()


def agrees(question: str) -> bool:
    return ask(f"{question} [y/N]").lower() in ("y", "yes")


def confirm(action: str, yes: bool) -> None:
    """`action` reads as "delete the vault X"."""
    if yes:
        return
    if not can_ask():
        raise InvalidRequest(f"There is no terminal to ask on. Pass --yes to {action}.")
    if not agrees(f"{action[0].upper()}{action[1:]}?"):
        raise InvalidRequest("Nothing was changed.")


def secret(label: str) -> str:
    """Never an argument, which other users and the shell's history would see."""
    given = getpass.getpass(f"{one_line(label)} (hidden): ") if sys.stdin.isatty() else piped_text()
    if not given.strip():
        raise InvalidRequest("The secret is empty. Type it at the prompt, or pipe it to standard input.")
    return given.rstrip("\r\n")


def text_or_piped(argument: str) -> str:
    return piped_text() if argument == "-" else argument


def piped_text() -> str:
    return decoded(sys.stdin.buffer.read(), "Standard input")


def decoded(data: bytes, source: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{source} cannot be read as UTF-8 text: byte {error.start:,} is not valid.") from None
