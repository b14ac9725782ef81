"""These commands start, queue and stop work."""

import time

from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands.command import VETOED, Rows, SlashCommand, containing, number_in
from pi_rpc.cli.chat.screen import duration
from pi_rpc.cli.terminal import one_line
from pi_rpc.client import Client
from pi_rpc.types.errors import InvalidParamsError


async def _followup(chat: Chat, text: str) -> None:
    """TEXT send this once the run in progress has finished its work"""
    if not text:
        raise InvalidParamsError("/followup", "needs the text to send.")
    await chat.send(
        f"/followup {text}",
        lambda attachments, images: chat.client.prompt(
            text, attachments=attachments, images=images, streaming_behavior="followUp"
        ),
    )


async def _retry(chat: Chat, _: str) -> None:
    """go on with a run that was interrupted, stopped or failed"""
    await chat.client.retry()


async def _compact(chat: Chat, instructions: str) -> None:
    """[FOCUS] replace the older messages with a summary"""
    if (await chat.client.compact(instructions or None)).vetoed:
        chat.screen.say(VETOED)


async def _jobs(chat: Chat, argument: str) -> None:
    """[stop [ID] | background] list or stop jobs; with no ID, act on the running call"""
    client, say = chat.client, chat.screen.say
    match argument.split():
        case []:
            jobs = await client.list_jobs()
            for job in jobs:
                age = duration(time.time() - job.started_at / 1000)
                say(f"{job.job_id}  {one_line(job.command)} ({age})")
                say(f"  {job.output_path or 'Its output is not saved.'}", "dim")
            if not jobs:
                say("No job is running.", "dim")
        case ["stop", job_id] if not job_id.isdecimal():
            await client.stop_job(job_id)
        case ["stop" | "background" as action, *number] if len(number) < 2:
            end = client.stop_call if action == "stop" else client.background_call
            await end(_running_call(chat, f"/jobs {action}", "".join(number)))
        case _:
            raise InvalidParamsError("/jobs", "takes stop, stop ID or background.")


def _running_call(chat: Chat, command: str, number: str) -> str:
    if not (calls := chat.activity.stoppable_calls):
        raise InvalidParamsError(command, "no command is running.")
    if not (chosen := number_in(number or ("" if calls[1:] else "1"), len(calls))):
        raise InvalidParamsError(command, f"needs the call's number, from 1 to {len(calls)}.")
    return calls[chosen - 1]


async def _job_choices(client: Client, typed: str) -> Rows:
    rows = [("stop", "stop the running call"), ("background", "make a job of the running command")]
    jobs = [(f"stop {job.job_id}", job.command) for job in await client.list_jobs()]
    return containing(typed, rows + jobs)


COMMANDS = {
    "/followup": SlashCommand(_followup),
    "/retry": SlashCommand(_retry),
    "/compact": SlashCommand(_compact),
    "/jobs": SlashCommand(_jobs, _job_choices),
}
