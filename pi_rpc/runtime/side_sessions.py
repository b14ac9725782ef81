"""Opens the sessions that work for another one: its children, and its attempts at a prompt."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from pi_rpc.providers.model import Model
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.inheritance import with_rights_of
from pi_rpc.runtime.session_table import SessionTable
from pi_rpc.runtime.targets import Target, Targets
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.children.child_frontend import ChildFrontend
from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.options import KeptModel, Restrictions
from pi_rpc.store.layout import children_folder
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import SessionOpen
from pi_rpc.types.state import StartReason


@dataclass(frozen=True)
class SideSessions:
    """Implements `ChildOpener`. The current session stays current, and no hook is asked."""

    table: SessionTable
    frontend: Frontend
    factory: Callable[[], SessionFactory]

    async def open(
        self,
        target: Target,
        source: AgentSession,
        *,
        model: Model | None = None,
        signal: AbortSignal | None = None,
    ) -> AgentSession:
        """Starts a session with the source's rights, and its model unless one is given.

        The source may be busy.
        """
        factory = replace(with_rights_of(source, self.factory()), kept_model=_kept(source, model))
        with self.table.place():
            session = await self.table.build(
                target, lambda session_id: factory, self.frontend, signal or AbortSignal()
            )
        return await self._start(session, target.reason, source)

    async def open_child(
        self,
        parent: AgentSession,
        link: ParentLink,
        *,
        model: Model | None,
        ceiling: Restrictions,
        signal: AbortSignal,
    ) -> AgentSession:
        """Starts an empty session on the parent's services, with the rights that `link` gives."""
        factory = replace(
            self.factory(),
            services=parent.services,
            parent_link=link,
            ceiling=ceiling,
            limits={"maxTurns": parent.services.settings.child_agents.max_turns},
            kept_model=_kept(parent, model),
        )
        file, targets = parent.session_file, Targets(factory, parent.cwd)
        if file:
            folder = factory.session_folder(parent.services.cwd)
            stored_apart = children_folder(folder, link.top_call.session_id)
            targets = Targets(replace(factory, session_dir=stored_apart), parent.cwd)
        frontend = ChildFrontend(self.frontend, link)
        reading = parent.files_at(signal=signal) if link.has_own_copy else nullcontext()
        with self.table.place():
            async with reading as files:
                target = targets.new(
                    parent.cwd,
                    in_memory=not file,
                    parent_session=str(file) if file else None,
                    worktree=files or False,
                )
                child = await self.table.build(target, lambda session_id: factory, frontend, signal)
        return await self._start(child, "new", parent)

    async def force_close(self, session: AgentSession) -> None:
        """Closes a session whatever it is doing, unless it is closed already. It never raises."""
        await self.table.close(session)

    async def _start(
        self, session: AgentSession, reason: StartReason, source: AgentSession
    ) -> AgentSession:
        self.table.sessions.append(session)
        try:
            source.phases.require_open()  # A shutdown that began meanwhile has missed this one.
            self.frontend.follow_side_session(session)
            opened = SessionOpen(parent=session.parent)
            await session.lifecycle.start(reason, source.session_id, announcement=opened)
        except BaseException:
            await self.table.close(session)
            raise
        return session


def _kept(source: AgentSession, model: Model | None) -> KeptModel | None:
    """Returns the source's model and thinking level, or that level on another model."""
    own = source.kept_model
    if model is None or (own and own.model == model):
        return own
    is_configured = model == source.services.model_runtime.define(model.provider, model.id)
    return KeptModel(model, own.thinking_level if own else None, is_configured, by_user=False)
