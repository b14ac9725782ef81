"""Keys and header values as configured: a literal, text with `$VARIABLES`, or a `!command`."""

import re
import subprocess
from collections.abc import Mapping

import anyio

COMMAND_TIMEOUT_SECONDS = 10
_REFERENCE = re.compile(r"\$(?:([$!])|\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)


class CommandError(Exception):
    """A `!command` gave no value. Its text and its output may be secret, so neither is quoted."""


def is_command(value: str) -> bool:
    return value.startswith("!")


def escape(literal: str) -> str:
    return re.sub(r"[$!]", r"$\g<0>", literal)


def variables_in(value: str) -> list[str]:
    references = [] if is_command(value) else _REFERENCE.findall(value)
    return [braced or bare for escaped, braced, bare in references if not escaped]


def unset_variables(value: str, environ: Mapping[str, str]) -> list[str]:
    """Any one of these voids the value."""
    return [name for name in variables_in(value) if not environ.get(name)]


def expand(value: str, environ: Mapping[str, str]) -> str:
    """Fill in the variables, which must all be set. `$$` and `$!` are escapes."""
    return _REFERENCE.sub(lambda match: match[1] or environ[match[2] or match[3]], value).strip()


async def run_command(value: str) -> str:
    """What the command prints, trimmed."""
    try:
        with anyio.fail_after(COMMAND_TIMEOUT_SECONDS):
            done = await anyio.run_process(
                value[1:], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False
            )
    except TimeoutError:
        raise CommandError(f"took more than {COMMAND_TIMEOUT_SECONDS} seconds") from None
    except (OSError, ValueError):
        raise CommandError("could not be started") from None
    if done.returncode:
        raise CommandError(f"ended with exit code {done.returncode}")
    if output := done.stdout.decode("utf-8", "replace").strip():
        return output
    raise CommandError("printed nothing")
