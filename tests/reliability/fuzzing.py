"""Running a check under atheris, from a few good inputs."""

import sys
import tempfile
from pathlib import Path

import atheris


def fuzz(check, seeds, *, max_length, mutator=None):
    """The command line takes libFuzzer's flags, or the file of a past failure to run again."""
    arguments = sys.argv[1:]
    if all(argument.startswith("-") for argument in arguments):
        corpus = tempfile.mkdtemp(prefix="pi-rpc-corpus-")
        for number, seed in enumerate(seeds):
            Path(corpus, f"seed-{number}").write_bytes(seed)
        arguments.append(corpus)
    defaults = [f"-max_len={max_length}", "-timeout=60", "-print_final_stats=1"]
    options = {"custom_mutator": mutator} if mutator else {}
    atheris.Setup([sys.argv[0], *defaults, *arguments], check, **options)
    atheris.Fuzz()
