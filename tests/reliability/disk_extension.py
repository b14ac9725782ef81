"""An extension that fills the server's disk: `/room N` lets no file grow past N bytes."""

import resource


def setup(pi):
    @pi.register_command("room")
    async def room(size, _):
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(size or hard), hard))
