"""Models that are in no catalogue."""

from pi_rpc.providers.catalogue import ANTHROPIC, built_in_providers, guessed


def guess_model(id):
    """Returns a model of Anthropic's API that is known only by its id."""
    return guessed(built_in_providers()[ANTHROPIC].blank_model(id))
