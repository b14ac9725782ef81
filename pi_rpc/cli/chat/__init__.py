"""`pi-rpc chat`: a conversation in the terminal, through a real server."""

from pi_rpc.cli.chat.start import main

__all__ = ["main"]
