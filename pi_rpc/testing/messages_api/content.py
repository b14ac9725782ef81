"""Ways to walk a request whose shape has been checked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pi_rpc.testing.script import Prompt
from pi_rpc.types.jsonio import JsonObject, encode_json

THINKING_TYPES = ("thinking", "redacted_thinking")


class Piece(NamedTuple):
    """A tool, a block of the system prompt, or a block of a message."""

    place: str
    owner: str
    """`tools`, `prompt`, or the message's role."""
    value: JsonObject

    @property
    def type(self) -> str | None:
        return self.value.get("type")

    def identity(self) -> bytes:
        """Equal for two pieces that the model would read alike."""
        meaning = sorted(item for item in self.value.items() if item[0] != "cache_control")
        return encode_json([self.owner, meaning])


@dataclass
class Turn:
    """Consecutive messages of one role, which the API reads as one."""

    place: str
    role: str
    blocks: list[Piece] = field(default_factory=list)

    def of_type(self, block_type: str) -> list[Piece]:
        return [block for block in self.blocks if block.type == block_type]


class Conversation:
    """A request, laid out in the order in which the model reads it."""

    def __init__(self, body: JsonObject) -> None:
        self.body = body
        self.model: str = body["model"]
        self.tools = _pieces("tools", "tools", body.get("tools", []))
        system = _pieces("system", "prompt", body.get("system", []))
        self.turns: list[Turn] = []
        for index, message in enumerate(body["messages"]):
            place, role = f"messages.{index}", message["role"]
            if not self.turns or self.turns[-1].role != role:
                self.turns.append(Turn(place, role))
            self.turns[-1].blocks += _pieces(f"{place}.content", role, message["content"])
        blocks = [block for turn in self.turns for block in turn.blocks]
        self.pieces = [*self.tools, *system, *blocks]

    def blocks_of_type(self, block_type: str) -> Iterator[Piece]:
        """All such blocks, also those inside tool results."""
        for piece in self.pieces:
            if piece.type == block_type:
                yield piece
            elif piece.type == "tool_result":
                yield from (inner for inner in result_blocks(piece) if inner.type == block_type)

    def as_prompt(self) -> Prompt:
        instructions = [piece for piece in self.pieces if piece.owner in ("prompt", "system")]
        return Prompt(
            model=self.model,
            system=_text_of(instructions),
            messages=[_text_of(turn.blocks) for turn in self.turns if turn.role != "system"],
            tools=[tool.value["name"] for tool in self.tools],
        )


def result_blocks(result: Piece) -> list[Piece]:
    return _pieces(f"{result.place}.content", result.owner, result.value.get("content", []))


def text_of(piece: Piece) -> str:
    """What there is to read in a piece."""
    match piece.type:
        case "text" | "thinking":
            return str(piece.value[piece.type])
        case "tool_use":
            return f"{piece.value['name']} {encode_json(piece.value['input']).decode()}"
        case "tool_result":
            return _text_of(result_blocks(piece))
        case _:
            return piece.identity().decode() if piece.owner == "tools" else ""


def _text_of(pieces: Iterable[Piece]) -> str:
    return "\n".join(map(text_of, pieces))


def _pieces(place: str, owner: str, values: list[JsonObject]) -> list[Piece]:
    return [Piece(f"{place}.{index}", owner, value) for index, value in enumerate(values)]
