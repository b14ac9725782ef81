"""Extensions written in a test, loaded the way that a user's are."""

from contextlib import asynccontextmanager
from itertools import count
from textwrap import dedent

from pi_rpc import EventBus, ResourceLoader
from tests.support.sessions import scripted_session

_numbers = count()


def write_extension(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(source))
    return path


@asynccontextmanager
async def extended_session(project, setups, *replies, **options):
    """As `scripted_session`, with extensions whose `setup` functions are the test's own."""
    setups = setups if isinstance(setups, list) else [setups]
    bus = options.pop("event_bus", None) or EventBus()
    paths = []
    for setup in setups:
        name = f"extension_{next(_numbers)}"
        bus.on(name, lambda found, setup=setup: found.append(setup))
        source = f"""
            def setup(pi):
                found = []
                pi.events.emit({name!r}, found)
                return found[0](pi)
            """
        paths.append(write_extension(project.parent / f"{name}.py", source))
    loader = ResourceLoader(extensions=paths)
    async with scripted_session(
        project, *replies, resource_loader=loader, event_bus=bus, **options
    ) as opened:
        yield opened
