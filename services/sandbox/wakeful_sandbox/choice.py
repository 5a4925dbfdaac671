"""Chooses the backend by starting a real box, since nothing less shows that one can run here."""

import shutil
import sys
from pathlib import Path

from wakeful.errors import SetupError
from wakeful.ids import new_id
from wakeful_sandbox.backends import Backend, BoxFailed
from wakeful_sandbox.backends.local import LocalBackend
from wakeful_sandbox.hand.wire import Stream
from wakeful_sandbox.link import dial

_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


async def choose_backend(data_dir: Path, installation_id: str) -> Backend:
    if sys.platform != "linux":
        raise SetupError("The only sandbox backend needs Linux: run Wakeful in a Linux virtual machine.")
    if not shutil.which("bwrap"):
        raise SetupError("There is no sandbox backend: install bubblewrap (sudo apt install bubblewrap).")
    backend = LocalBackend(data_dir, installation_id)
    # Apart from the installation's boxes, where another service's sweep would take it.
    trial, box_id = LocalBackend(data_dir, "trials"), new_id("trial")
    try:
        link, _ = await dial(trial, box_id, fence=0, accept=Stream.abort)
        link.wire.close()
    except (BoxFailed, TimeoutError) as failure:
        raise SetupError(f"A sandbox cannot start ({failure}): {_remedy(str(failure))}.") from None
    finally:
        await trial.destroy(box_id)
    return backend


def _remedy(failure: str) -> str:
    if "python3" in failure:
        return "install the system's Python (sudo apt install python3)"
    if "Unknown option" in failure:
        return "install bubblewrap 0.8 or newer, as in Debian 12 and Ubuntu 24.04"
    if _APPARMOR_RESTRICTION.exists() and _APPARMOR_RESTRICTION.read_text().strip() == "1":
        return "AppArmor blocks bubblewrap until it has a profile, which scripts/start installs"
    return "allow unprivileged user namespaces on this machine"
