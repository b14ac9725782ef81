"""Tells the model what has become of its jobs.

What the model believes is read from the current branch, and compared with the jobs as they are.
So one rule serves a job's end, a resume, a fork, a move in the tree and a compaction.
"""

from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.normalize import message_of
from pi_rpc.tools.jobs import ID_PREFIX, Jobs
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.entries import Entry
from pi_rpc.types.jobs import Job, describe_job, name_job
from pi_rpc.types.messages import CustomMessage, Message

_CUSTOM_TYPE = "jobs"


class JobNews:
    def __init__(self, jobs: Jobs, manager: SessionManager, history: HistoryWriter) -> None:
        self._jobs = jobs
        self._manager = manager
        self._history = history
        self._read_until: str | None = None
        self._believed_running: dict[str, Job] = {}
        self._in_sight: set[str] = set()
        """These are the jobs that the branch has named since its last compaction."""

    def tell(self) -> None:
        """Adds a message before the model's next turn, if there is news."""
        self._read_branch()
        news: dict[str, Job] = {}
        for job_id, known in self._believed_running.items():
            if self._jobs.find(job_id) is None:
                gone = f"{name_job(job_id, known.command)} is gone: jobs do not outlast a session."
                saved = f" Its output was saved in {known.output_path}" if known.output_path else ""
                news[gone + saved] = known.model_copy(update={"status": "stopped"})
            elif (job := self._jobs.describe(job_id)).status != "running":
                news[f"{describe_job(job)} Use bash's job argument to read the rest."] = job
        for job in self._jobs.running():
            if job.job_id not in self._in_sight:
                news[describe_job(job)] = job
        if news:
            message = CustomMessage(
                role="custom",
                customType=_CUSTOM_TYPE,
                content="\n".join(f"[{line}]" for line in news),
                display=False,
                details={"jobs": [job.to_json() for job in news.values()]},
                timestamp=now_ms(),
            )
            self._history.add_message(message)

    def _read_branch(self) -> None:
        """Reads only the messages that are new, unless the leaf has moved to another branch."""
        new = []
        for entry in self._manager.notable_newest_first():
            if entry["id"] == self._read_until:
                break
            new.append(entry)
        else:
            self._believed_running, self._in_sight = {}, set()
            self._read_until = None
        if new:
            self._read_until = new[0]["id"]
        for message in _relevant_messages(reversed(new)):
            if message["role"] == "compactionSummary":
                self._in_sight.clear()
            for job in _jobs_in(message):
                self._in_sight.add(job.job_id)
                self._believed_running[job.job_id] = job
                if job.status != "running":
                    del self._believed_running[job.job_id]


def last_job_number(manager: SessionManager) -> int:
    """Returns the highest number that a job has had on any branch."""
    messages = _relevant_messages(manager.notable_entries())
    numbers = (job.job_id.removeprefix(ID_PREFIX) for each in messages for job in _jobs_in(each))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def _relevant_messages(entries: Iterable[Entry]) -> Iterator[Message]:
    """Yields the messages that may name a job or be a compaction. Reading all is too slow."""
    for entry in entries:
        stored = entry.get("message") if entry["type"] == "message" else None
        if isinstance(stored, dict) and stored.get("role") in ("user", "assistant", "toolResult"):
            details = stored.get("details")
            if not (isinstance(details, dict) and "job" in details):
                continue
        if message := message_of(entry):
            yield message


def _jobs_in(message: Message) -> Iterator[Job]:
    details = message.get("details")
    if not isinstance(details, dict):
        return
    if message["role"] == "toolResult" and message["toolName"] == "bash" and "job" in details:
        records = [details["job"]]
    elif message["role"] == "custom" and message["customType"] == _CUSTOM_TYPE:
        records = details["jobs"] if isinstance(details.get("jobs"), list) else []
    else:
        return
    for record in records:
        try:
            yield Job.model_validate(record)
        except ValidationError:  # An extension may use the same names for something else.
            continue
