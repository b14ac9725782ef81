import json

import anyio

from pi_rpc.server.outbox import Outbox
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import InternalError


async def test_no_reader_of_lines_finds_a_line_end_inside_a_message():
    written, message = [], {"text": "a\nb\rc\u2028d\u2029e\x85f\x0cg\x1eh\\\u2028"}

    async def write(data):
        written.append(data)

    outbox = Outbox(write)
    async with background_tasks() as tasks:
        tasks.start_soon(outbox.run)
        outbox.send(json.dumps(message, ensure_ascii=False).encode())
        outbox.send(b"2")
        await outbox.drain(down_to=0)
    assert [json.loads(line) for line in b"".join(written).decode().splitlines()] == [message, 2]


async def test_a_broken_output_frees_those_who_wait_for_it():
    async def write(data):
        raise BrokenPipeError

    outbox = Outbox(write)
    outbox.send(b"x" * 2_000_000)
    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(outbox.drain)
            tasks.start_soon(outbox.run)
        outbox.send(b"x" * 2_000_000)
        await outbox.drain(down_to=0)
    assert not outbox.first_written.is_set()


async def test_what_waits_behind_a_slow_write_is_left_for_a_take_over():
    began = anyio.Event()

    async def write(data):
        began.set()
        await anyio.sleep_forever()

    outbox = Outbox(write)
    async with background_tasks() as tasks:
        tasks.start_soon(outbox.run)
        outbox.send(b"1")
        await began.wait()
        outbox.send(b"2")
        tasks.start_soon(outbox.drain, 0)
        await anyio.wait_all_tasks_blocked()
        outbox.send(b"3")  # Its step is not over.
        assert outbox.take_over(InternalError("Too late."), patience=0)
        assert outbox.rest() == (0, b"1\n2\n")
