"""How any backend starts the hand: from a variable, so that it needs no mount and nothing in the image."""

import base64
import functools
import io
import zipfile
from importlib.resources import files

from wakeful_sandbox.hand.results import HOME, SCRATCH

USER_ID = 1000
MEMORY_FOLDER_BYTES = 256 * 2**20

ETC_LINES = {
    "passwd": f"agent:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash\n",
    "group": f"agent:x:{USER_ID}:\n",
    "gitconfig": "[user]\nname = Agent\nemail = agent@localhost\n[init]\ndefaultBranch = main\n",
}
OUR_ACCOUNT = f"^(agent:|[^:]*:[^:]*:{USER_ID}:)"  # The lines of an image's files that those replace.
HOSTS = "127.0.0.1 localhost sandbox\n::1 localhost\n"

_VARIABLE = "WAKEFUL_HAND"
# The archive is gone before any command runs, so none can change what the hand imports.
_BOOT = f"""\
import binascii, os, sys
with open("{SCRATCH}/hand.zip", "wb") as file: file.write(binascii.a2b_base64(os.environ.pop("{_VARIABLE}")))
sys.path.insert(0, file.name)
from hand.main import main
os.unlink(sys.path.pop(0))
main()"""

# Isolated and without site packages, so that nothing the agent installs runs in a later hand.
COMMAND = ("python3", "-ISB", "-c", _BOOT)


@functools.cache
def variables() -> dict[str, str]:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (files("wakeful_sandbox") / "hand").iterdir():
            if file.is_file():
                archive.writestr(f"hand/{file.name}", file.read_bytes())
    return {_VARIABLE: base64.b64encode(buffer.getvalue()).decode()}
