import os
import subprocess
import sys

import pytest

from wakeful.testing.installation import free_port


@pytest.fixture
def start(tmp_path, stack):
    def start_wakeful(*arguments, **variables):
        environment = os.environ | {"WAKEFUL_DATA_DIR": str(tmp_path / "data")} | variables
        # Whatever listens on the default port of this machine is not ours to call.
        own_default = f"wakeful.settings.Settings.model_fields['url'].default = 'http://127.0.0.1:{free_port()}'"
        program = f"import wakeful.settings, wakeful_cli.main; {own_default}; "
        program += "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "  # A background job inherits none.
        program += "wakeful.settings.Settings.model_rebuild(force=True); wakeful_cli.main.main()"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment, **pipes)
        )
        stack.callback(process.terminate)
        return process

    return start_wakeful


def outcome(process):
    stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr
