"""The header of a patch as git writes it, so that `git apply` and `patch -p1` take it."""

import os

from pi_rpc.workspace.checkpoints.objects import quoted


def patch_header(path: str, *, existed: bool, exists: bool) -> str:
    old = _label(f"a/{path.lstrip('/')}") if existed else "/dev/null"
    new = _label(f"b/{path.lstrip('/')}") if exists else "/dev/null"
    return f"--- {old}\n+++ {new}\n"


def _label(name: str) -> str:
    """Quotes or a tab show where an odd name ends."""
    if quoted(name)[1:-1] != os.fsencode(name):
        return quoted(name).decode(errors="replace")
    return f"{name}\t" if " " in name else name
