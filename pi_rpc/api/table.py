"""The method table."""

from pi_rpc.api.method import Method
from pi_rpc.api.methods import choices, history, lifetime, resources, running, sessions

METHODS: dict[str, Method] = {
    each.name: each
    for module in (lifetime, running, history, sessions, choices, resources)
    for each in vars(module).values()
    if isinstance(each, Method)
}
