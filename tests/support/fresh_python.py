"""Running code in an interpreter of its own, since it changes how modules are imported."""

import subprocess
import sys
from textwrap import dedent


def printed_by(*pieces):
    code = "\n".join(map(dedent, pieces))
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
