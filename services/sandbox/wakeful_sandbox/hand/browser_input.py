"""The mouse, and a US keyboard."""

from __future__ import annotations

import re
import string
from contextlib import suppress
from typing import Any, NamedTuple

from .browser_devtools import Refused
from .browser_tab import Tab
from .results import ToolError


class _Key(NamedTuple):
    key: str
    code: str
    number: int
    text: str = ""


_MODIFIER_BITS = {"Alt": 1, "Control": 2, "Meta": 4, "Shift": 8}
_NUMBERS = {
    "Backspace": 8, "Tab": 9, "Escape": 27, "PageUp": 33, "PageDown": 34, "End": 35, "Home": 36, "Insert": 45,
    "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40, "Delete": 46,
    **{f"F{number}": 111 + number for number in range(1, 13)},
}  # fmt: skip
_NAMED = {
    **{name.lower(): _Key(name, name, number) for name, number in _NUMBERS.items()},
    "enter": _Key("Enter", "Enter", 13, "\r"),
    "space": _Key(" ", "Space", 32, " "),
    "shift": _Key("Shift", "ShiftLeft", 16),
    "control": _Key("Control", "ControlLeft", 17),
    "alt": _Key("Alt", "AltLeft", 18),
    "meta": _Key("Meta", "MetaLeft", 91),
}
_ALIASES = {
    "ctrl": "control",
    "cmd": "meta",
    "esc": "escape",
    "return": "enter",
    " ": "space",
    **{side: f"arrow{side}" for side in ("left", "up", "right", "down")},
}
_PUNCTUATION = {
    ";:": ("Semicolon", 186), "=+": ("Equal", 187), ",<": ("Comma", 188), "-_": ("Minus", 189),
    ".>": ("Period", 190), "/?": ("Slash", 191), "`~": ("Backquote", 192), "[{": ("BracketLeft", 219),
    "\\|": ("Backslash", 220), "]}": ("BracketRight", 221), "'\"": ("Quote", 222),
}  # fmt: skip
_CAPS = {
    **_PUNCTUATION,
    **{letter.lower() + letter: (f"Key{letter}", ord(letter)) for letter in string.ascii_uppercase},
    **{digit + ")!@#$%^&*("[int(digit)]: (f"Digit{digit}", ord(digit)) for digit in string.digits},
}
_KEYED_CHARACTERS = 100


async def move(tab: Tab, x: float, y: float) -> None:
    await _dispatch(tab, "Mouse", type="mouseMoved", x=x, y=y)


async def click(tab: Tab, x: float, y: float, button: str = "left", count: int = 1) -> None:
    await move(tab, x, y)
    for nth in range(1, count + 1):
        for type in ("mousePressed", "mouseReleased"):
            await _dispatch(tab, "Mouse", type=type, x=x, y=y, button=button, clickCount=nth)


async def wheel(tab: Tab, x: float, y: float, right: int, down: int) -> None:
    await move(tab, x, y)
    await _dispatch(tab, "Mouse", type="mouseWheel", x=x, y=y, deltaX=right, deltaY=down)


async def press(tab: Tab, chord: str) -> None:
    """Such as `Enter`, `a` or `Control+Shift+z`."""
    *held, last = map(_key, re.split(r"(?<=\w)\+", chord))
    if any(key.key not in _MODIFIER_BITS for key in held):
        raise ToolError(f"key: only {', '.join(_MODIFIER_BITS)} can be held.")
    modifiers = 0
    for key in held:
        modifiers |= _MODIFIER_BITS[key.key]
        await _stroke(tab, "keyDown", key, modifiers)
    if modifiers & _MODIFIER_BITS["Shift"]:
        last = next((_key(cap[1]) for cap in _CAPS if cap[0] == last.key), last)
    if modifiers & ~_MODIFIER_BITS["Shift"]:
        last = last._replace(text="")
    await _stroke(tab, "keyDown", last, modifiers)
    await _stroke(tab, "keyUp", last, modifiers)
    for key in reversed(held):
        modifiers &= ~_MODIFIER_BITS[key.key]
        await _stroke(tab, "keyUp", key, modifiers)


async def write(tab: Tab, text: str) -> None:
    """A long text is pasted but for its end. So are tabs and line breaks, whose keys would leave or submit a field."""
    if pasted := text[:-_KEYED_CHARACTERS]:
        await tab.call("Input.insertText", text=pasted)
    for character in text[-_KEYED_CHARACTERS:]:
        if " " <= character <= "~":
            for type in ("keyDown", "keyUp"):
                await _stroke(tab, type, _key(character), 0)
        else:
            await tab.call("Input.insertText", text=character)


def _key(name: str) -> _Key:
    if named := _NAMED.get(_ALIASES.get(name.lower(), name.lower())):
        return named
    if len(name) != 1:
        raise ToolError("key: must be one character or a name such as Enter, Tab, Escape, ArrowDown or Control+a.")
    code, number = next((key for cap, key in _CAPS.items() if name in cap), ("", 0))
    return _Key(name, code, number, name)


async def _stroke(tab: Tab, type: str, key: _Key, modifiers: int) -> None:
    text = key.text if type == "keyDown" else ""
    await _dispatch(
        tab,
        "Key",
        type=type,
        key=key.key,
        code=key.code,
        windowsVirtualKeyCode=key.number,
        text=text,
        modifiers=modifiers,
    )


async def _dispatch(tab: Tab, device: str, **event: Any) -> None:
    with suppress(Refused):  # The event itself may have closed the tab or left the page.
        if not tab.is_closed:
            await tab.call(f"Input.dispatch{device}Event", **event)
