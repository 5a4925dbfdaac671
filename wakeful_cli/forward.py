"""`wakeful forward` and `wakeful sessions open`."""

import shlex
import signal
from contextlib import suppress
from importlib.resources import files

import msgspec

from wakeful import InvalidRequest, WakefulError, toolset
from wakeful.sdk.view_operations import WORKSPACE
from wakeful_cli import signals
from wakeful_cli.invocation import Invocation

_MAX_PORTS = 8


class _Started(msgspec.Struct):
    has_run: bool
    status: int
    output: str
    ports: list[int]


def start_app(cli: Invocation, session_id: str, hand: str, port: int | None, runs_init: bool) -> list[int]:
    """Returns the ports that it listens on."""
    folder = toolset.options(cli.client.get_session(session_id).agent).get("directory", WORKSPACE)
    program = files(__package__).joinpath("app_starter.py").read_text()
    command = shlex.join(["python3", "-I", "-c", program, folder, "yes" if runs_init else "no", str(port or 0)])
    result = cli.client.execute(session_id, "bash", {"command": command, "timeout_ms": 295_000}, hand=hand)
    try:
        started = msgspec.json.decode(result.text.rstrip().rpartition("\n")[2], type=_Started)
    except msgspec.DecodeError:
        raise WakefulError(f"The app could not be started: {result.text}") from None
    said = f" It printed:\n{started.output.rstrip()}" if started.output.strip() else ""
    if started.status:
        raise WakefulError(f"init.sh failed with status {started.status}.{said}")
    if not started.ports:
        silence = f"nothing listens on {f'port {port}' if port else 'any port'}"
        if started.has_run:
            raise WakefulError(f"init.sh has run, but {silence}.{said}")
        missing = f"{folder} has no init.sh, and" if runs_init else "In the sandbox,"
        raise WakefulError(f"{missing} {silence}. Start the app with `wakeful sessions exec`, and try again.")
    return started.ports


def forward(cli: Invocation, session_id: str, ports: list[int], hand: str, local_port: int) -> None:
    if len(ports) > (1 if local_port else _MAX_PORTS):
        raise InvalidRequest(f"The app listens on {', '.join(map(str, ports))}. Choose one with --port.")
    with suppress(KeyboardInterrupt), signals.as_one_interrupt():
        for port in ports:
            bound = cli.enter_context(cli.client.forward(session_id, port, hand=hand, local_port=local_port))
            url = f"http://127.0.0.1:{bound}"
            sentence = f"Port {port} of the sandbox is at {url} until Ctrl-C."
            cli.output.done({"port": port, "url": url}, sentence, sentence)
        while True:
            signal.pause()
