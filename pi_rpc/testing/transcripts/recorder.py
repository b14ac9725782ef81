"""Records a real connection as a transcript that needs no model.

The recorder listens on the event loop, and does its work in a thread.
"""

import logging
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import ParamSpec

from anyio.abc import TaskGroup

from pi_rpc.api.jsonrpc import parse_frame
from pi_rpc.providers.auth.secrets import ALL_SECRETS
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.framing import Frame, Framing
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.layout import claimed
from pi_rpc.store.manager import SessionManager
from pi_rpc.testing.transcripts.recorded_setup import (
    MODEL_URL,
    RecordedSetup,
    configured_models,
    models_setting,
)
from pi_rpc.testing.transcripts.transcriber import Transcriber
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import StorageFailedError, describe_exception
from pi_rpc.types.messages import AssistantMessageEvent, text_of
from pi_rpc.workspace.locations import make_private_dirs

logger = logging.getLogger(__name__)

P = ParamSpec("P")

_LONG_PAUSE_SECONDS = 0.1
# Until the project is known, its paths cannot be told from others.
_FIRST_PAUSE_SECONDS = 5.0
_LAST_WRITE_SECONDS = 0.3
_MAX_BACKLOG = 200_000
_MAX_PARSED_BYTES = 1024 * 1024


class TranscriptRecorder:
    """Acts as the server's `Tap`. If anything fails, recording stops and the connection goes on."""

    def __init__(
        self, path: Path, factory: SessionFactory, startup: Startup, flags: Sequence[str]
    ) -> None:
        self._path = path
        self._file = _create(path)
        self._written = 0
        self._stopped = False
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._numbers = count(1)
        self._transcriber = transcriber = Transcriber(self._write, ALL_SECRETS)
        # Making this also learns the keys, before any message can hold one.
        self._models = ModelRuntime(
            factory.home, environ=factory.environ, api_keys=factory.api_keys
        )
        self._used = {model.key: model for model in configured_models(self._models)}
        self._setup = RecordedSetup(
            factory,
            startup,
            lambda setting: self._post(transcriber.set_up, setting),
            lambda path, pattern: self._post(transcriber.generalizer.add_place, path, pattern),
        )
        self.factory = _RecordingFactory(**vars(factory), recorder=self)
        """The server must use this factory, which reports to the recorder."""
        transcriber.generalizer.add_place(MODEL_URL, "${modelUrl}")
        transcriber.set_up(
            {"flags": list(flags), **models_setting(self._models, self._used.values())}
        )
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def received(self, frames: list[Frame], framing: Framing) -> None:
        self._post(self._transcriber.received, frames, framing)
        with self._stopping_on_failure():
            for frame in frames:
                if isinstance(frame, bytes) and len(frame) <= _MAX_PARSED_BYTES:
                    parsed = parse_frame(frame)
                    for message in parsed if isinstance(parsed, list) else [parsed]:
                        if isinstance(message, dict):
                            self._setup.requested(message)

    def sent(self, body: bytes) -> None:
        self._post(self._transcriber.sent, body)

    def input_ended(self) -> None:
        self._post(self._transcriber.input_ended)

    def leaving(self, status: int) -> None:
        self._post(self._transcriber.exited, status)
        self._work.put(None)
        self._thread.join(_LAST_WRITE_SECONDS)

    def opened(self, session: AgentSession) -> None:
        with self._stopping_on_failure():
            self._setup.opened(session)
            if session.model:
                self._use(session.model)

    @contextmanager
    def listening(self, request: ModelRequest, reply: Reply) -> Iterator[None]:
        number, pass_on = next(self._numbers), reply.on_update

        async def on_update(piece: AssistantMessageEvent) -> None:
            self._post(self._transcriber.replied, number, piece)
            await pass_on(piece)

        with self._stopping_on_failure():
            self._use(request.model)
            self._post(self._transcriber.asked, number, _last_input(request))
        reply.on_update, reply.may_join = on_update, False  # A transcript keeps each piece.
        try:
            yield
        finally:
            message = reply.message()
            if not reply.ended:
                message["stopReason"] = "aborted"
            self._post(self._transcriber.ended, number, message, reply.failure)

    def _use(self, model: Model) -> None:
        if model.key not in self._used:
            self._used[model.key] = model
            self._post(self._transcriber.set_up, models_setting(self._models, self._used.values()))

    def _post(self, work: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        if self._work.qsize() > _MAX_BACKLOG:
            self._stop("it cannot be written fast enough")
        if not self._stopped:
            self._work.put(partial(work, *args, **kwargs))

    def _run(self) -> None:
        with self._stopping_on_failure():
            while not self._stopped and (work := self._next_work()):
                work()

    def _next_work(self) -> Callable[[], None] | None:
        with suppress(queue.Empty):
            return self._work.get_nowait()
        self._transcriber.pause(is_long=False)
        patience = _LONG_PAUSE_SECONDS if self._setup.project else _FIRST_PAUSE_SECONDS
        with suppress(queue.Empty):
            return self._work.get(timeout=patience)
        self._transcriber.pause(is_long=True)
        return self._work.get()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._file, self._written)  # What came before is still a transcript.
            raise
        self._written += len(data)

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._stop(describe_exception(error))

    def _stop(self, cause: str) -> None:
        if not self._stopped:
            self._stopped = True
            logger.warning("The recording in %s ends here: %s", self._path, cause)


class _RecordingModels(ModelRuntime):
    recorder: TranscriptRecorder

    async def stream(self, request: ModelRequest, reply: Reply) -> None:
        if self.unavailable_reason(request.model):  # Then no model is asked.
            return await super().stream(request, reply)
        with self.recorder.listening(request, reply):
            return await super().stream(request, reply)


@dataclass(frozen=True, kw_only=True)
class _RecordingFactory(SessionFactory):
    recorder: TranscriptRecorder

    async def create_services(
        self, cwd: Path, works_in: Path | None = None
    ) -> AgentSessionServices:
        models = _RecordingModels(self.home, environ=self.environ, api_keys=self.api_keys)
        models.recorder = self.recorder
        services = await SessionFactory.create_services(
            replace(self, model_runtime=models), cwd, works_in
        )
        services.owns_model_runtime = True
        return services

    async def create_session(
        self,
        manager: SessionManager,
        cwd: Path,
        frontend: Frontend,
        tasks: TaskGroup,
        signal: AbortSignal,
    ) -> AgentSession:
        session = await super().create_session(manager, cwd, frontend, tasks, signal)
        self.recorder.opened(session)
        return session


def _create(path: Path) -> int:
    """Creates the file. An earlier one is moved aside, since editors restart a crashed server."""
    try:
        make_private_dirs(path.parent)
        if path.is_file() and path.stat().st_size:
            with claimed(path) as free_name:
                path.replace(free_name)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)
        if path.is_file():
            os.fchmod(descriptor, 0o600)
    except OSError as error:
        raise StorageFailedError(path, error) from error
    os.set_blocking(descriptor, True)
    return descriptor


def _last_input(request: ModelRequest) -> str | None:
    if request.memo is None:
        return None
    inputs = (each for each in reversed(request.messages) if each["role"] == "user")
    return next((text_of(each["content"]) for each in inputs), "")
