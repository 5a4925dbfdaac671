"""How any backend starts the hand: from a variable, so that it needs no mount and nothing in the image."""

import base64
import functools
import zlib
from importlib.resources import files

from wakeful.jsontext import dumps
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
# The files are gone before any command runs, so none can change what the hand imports.
# They are not left in a zip, since Python compiles each module of one twice.
_BOOT = f"""\
import binascii, json, os, sys, zlib
sources = json.loads(zlib.decompress(binascii.a2b_base64(os.environ.pop("{_VARIABLE}"))))
os.mkdir("{SCRATCH}/hand")
for name, source in sources.items():
    with open("{SCRATCH}/hand/" + name, "wb") as file: file.write(source.encode())
sys.path.insert(0, "{SCRATCH}")
from hand.main import main
for name in sources: os.unlink("{SCRATCH}/hand/" + name)
os.rmdir(sys.path.pop(0) + "/hand")
del sources
main()"""

# Isolated and without site packages, so that nothing the agent installs runs in a later hand.
COMMAND = ("python3", "-ISB", "-c", _BOOT)


@functools.cache
def variables() -> dict[str, str]:
    folder = files("wakeful_sandbox") / "hand"
    sources = {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.is_file()}
    return {_VARIABLE: base64.b64encode(zlib.compress(dumps(sources))).decode()}
