"""`wakeful console`."""

import os
import sys
import webbrowser

from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import SESSIONS


def open_console(cli: Invocation, session: str | None, opens_browser: bool) -> None:
    page = {"path": f"/console/sessions/{cli.id_of(SESSIONS, session)}"} if session else {}
    link = cli.client.request("POST", "/v1/console/links", page)
    cli.output.done(link, f"This link signs you in, once:\n{link['url']}", link["url"])
    # Without a screen, a text browser would take over the terminal and use up the link.
    has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
    if opens_browser and has_screen and cli.output.is_terminal and not cli.output.as_json:
        webbrowser.open(link["url"])
