"""`wakeful demo`: scripted models on real services."""

import signal
import sys

from wakeful_cli.terminal import Terminal


def introduce(what_is_real: str) -> Terminal:
    for number in (signal.SIGTERM, signal.SIGHUP):  # The services we start must end with us.
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    terminal = Terminal()
    terminal.say("The model in this demo is SCRIPTED: its replies are fixed, and no API is called.", "bold yellow")
    terminal.say(f"{what_is_real} are real. Starting them...\n", "dim")
    return terminal
