"""Finding, starting and ending Chromium.

Chromium itself is given no proxy, and a box has no other way out, so its updaters and the like reach nothing. Only
the browser context that holds the agent's tabs uses the proxy.
"""

from __future__ import annotations

import asyncio
import glob
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress

from . import processes
from .browser_devtools import DevTools
from .environment import ADDED_ROOTS
from .results import HOME, ToolError

# Debian's /usr/bin/chromium is a script that needs /etc/chromium.d, which a `local` box lacks.
_PROGRAMS = (
    *("/usr/lib/chromium/chromium", "/usr/lib64/chromium-browser/chromium-browser"),
    *("chromium", "chromium-browser", "google-chrome"),
)
_FROM_PLAYWRIGHT = f"{HOME}/.cache/ms-playwright/chromium-*/chrome-linux*/chrome"
_MISSING = (
    "This sandbox has no Chromium. The default Docker image has it. With another image, add `chromium` to the "
    "environment's apt packages. With the local backend, install it on the host: `apt-get install chromium`."
)
_UNWANTED_FEATURES = (
    *("AutofillServerCommunication", "OptimizationHints", "Translate", "MediaRouter"),  # They call Google.
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "HttpsFirstModeIncognito"),  # A URL is opened as given.
    "IsolateSandboxedIframes",
    "BackForwardCache",  # A page that comes back from it has no load to wait for.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),  # Each costs a process.
)
_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--no-startup-window", "--no-first-run", "--disable-gpu"),
    *("--no-sandbox", "--no-zygote"),  # Its own sandbox needs privileges that a box lacks. The box is its sandbox.
    "--disable-site-isolation-trials",  # All frames of a tab are then in one process and one DevTools session.
    *("--no-proxy-server", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-extensions", "--disable-component-extensions-with-background-pages", "--disable-default-apps"),
    *("--disable-breakpad", "--disable-field-trial-config", "--password-store=basic", "--mute-audio"),
    *("--disable-background-timer-throttling", "--disable-renderer-backgrounding", "--disable-smooth-scrolling"),
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4",  # A mouse
    "--log-level=3",
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
)
# Chromium reads descriptor 3 and writes 4, and `Popen` can place only the standard three.
_ON_PIPE = 'exec "$@" 3<&0 4<&0 </dev/null'
_EXIT_SECONDS = 2


class Chromium:
    def __init__(self) -> None:
        program = _find()
        self._folder = tempfile.mkdtemp(prefix=processes.BROWSER_FOLDERS)
        _write_preferences(f"{self._folder}/profile/Default")
        folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), self._folder)
        self._socket, theirs = socket.socketpair()
        with theirs, open(f"{self._folder}/log", "wb") as log:
            self._process = processes.spawn(
                [*processes.BASH, "-c", _ON_PIPE, "bash", program, *_FLAGS, f"--user-data-dir={self._folder}/profile"],
                cwd=self._folder,
                env={**os.environ, **folders},
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    async def connect(self, devtools: DevTools) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: devtools, sock=self._socket)

    def last_words(self) -> str:
        with suppress(OSError), open(f"{self._folder}/log", errors="replace") as log:
            return log.read(2**16)[-1000:].strip()
        return ""

    async def end(self) -> None:
        self._process.kill_session()
        await processes.first_of([self._process.exited], _EXIT_SECONDS)
        shutil.rmtree(self._folder, ignore_errors=True)


def _find() -> str:
    for candidate in (*_PROGRAMS, *sorted(glob.glob(_FROM_PLAYWRIGHT), reverse=True)):
        if program := shutil.which(candidate):
            return program
    raise ToolError(_MISSING)


def _write_preferences(profile: str) -> None:
    with open(ADDED_ROOTS) as file:
        roots = re.findall(r"-----BEGIN CERTIFICATE-----(.*?)-----END", file.read(), re.DOTALL)
    preferences = {
        # Where the CACertificates policy puts them: more roots, with every check of a certificate left on.
        "certificates": {"ca_certificates": ["".join(root.split()) for root in roots]},
        "safebrowsing": {"enabled": False},
        "alternate_error_pages": {"enabled": False},
        "net": {"network_prediction_options": 2},  # Never.
        "credentials_enable_service": False,
        "autofill": {"profile_enabled": False, "credit_card_enabled": False},
    }
    os.makedirs(profile)
    with open(f"{profile}/Preferences", "w") as file:
        json.dump(preferences, file)
