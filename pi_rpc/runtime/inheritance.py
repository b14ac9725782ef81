"""Decides which rights and which model a session takes from those that came before it."""

from collections.abc import Callable
from dataclasses import replace

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.targets import Target
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.options import KeptModel, Restrictions


class Inheritance:
    """Remembers the user's choices in earlier sessions.

    So a switch neither gives back the rights that the user took away, nor goes back to the start-up
    model after the user has left it.
    """

    def __init__(self) -> None:
        self._restrictions_of_closed: dict[str, Restrictions] = {}
        self._models_of_closed: dict[str, KeptModel | None] = {}
        self._left_behind = Restrictions()
        self._users_model: KeptModel | None = None

    def clear(self) -> None:
        """Makes the next session inherit nothing from the last current one."""
        self._left_behind, self._users_model = Restrictions(), None

    def note_closed(self, session: AgentSession) -> None:
        """Keeps a session's choices for when it is resumed."""
        self._restrictions_of_closed[session.session_id] = session.restrictions
        self._models_of_closed[session.session_id] = session.kept_model

    def note_left_behind(self, session: AgentSession) -> None:
        """Keeps the choices of a current session that closes with none in its place."""
        self._left_behind = session.restrictions
        self._note_users_model(session)

    def factory_after(
        self, factory: SessionFactory, previous: AgentSession | None, target: Target
    ) -> Callable[[str], SessionFactory]:
        """Returns a function from a session's id to its factory. It reads `previous` at once.

        A fork has its source's rights and model. Any other session has the factory's rights, less
        what the user took away, and the model that the user chose in place of the start-up one.
        """
        if previous:
            self._note_users_model(previous)
            if target.reason == "fork":
                forking = replace(with_rights_of(previous, factory), kept_model=previous.kept_model)
                return lambda session_id: forking
        handed_on = previous.restrictions if previous else self._left_behind
        users_model = self._users_model

        def factory_for(session_id: str) -> SessionFactory:
            own, model = self._restrictions_of_closed.get(session_id, Restrictions()), None
            if target.takes_users_model and (factory.model or factory.provider):
                model = self._models_of_closed.get(session_id) or users_model
            return replace(factory, restrictions=handed_on & own, kept_model=model)

        return factory_for

    def _note_users_model(self, session: AgentSession) -> None:
        if (kept := session.kept_model) and kept.by_user:
            self._users_model = replace(kept, thinking_level=None)


def with_rights_of(source: AgentSession, factory: SessionFactory) -> SessionFactory:
    mode, tools, sandbox = source.rights
    return replace(
        factory,
        permissions=mode,
        tools=tools,
        sandbox=sandbox,
        kept_rules=source.kept_rules,
        restrictions=source.restrictions,
        ceiling=source.ceiling,
    )
