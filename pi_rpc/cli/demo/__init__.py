"""`pi-rpc demo`: the whole job on a scratch project. Only the model is not real."""

from pi_rpc.cli.demo.tour import main

__all__ = ["main"]
