"""Defines the keys of pi's settings.json that we act on, with their defaults."""

import os
from typing import Annotated, Literal, TypeAlias

from pydantic import BeforeValidator, Field, StrictBool

from pi_rpc.types.jsonio import whole_number
from pi_rpc.types.limits import Limits
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.permission_rules import PermissionRules
from pi_rpc.types.records import Record
from pi_rpc.types.state import QueueMode, SandboxMode
from pi_rpc.types.worktree import Provision
from pi_rpc.workspace.config_files import ALL_OR_NOTHING

TrustDefault: TypeAlias = Literal["ask", "always", "never"]


def _path_text(value: object) -> object:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(text, str) and (not text.strip() or b"\0" in os.fsencode(text)):
        raise ValueError("this is not a path")
    return text


def _zero_if_disabled(value: object) -> object:
    return 0 if value == "disabled" else value


def _as_package(value: object) -> object:
    return {"source": value} if isinstance(value, str) else value


_Count: TypeAlias = Annotated[
    int, Field(strict=True, ge=0, lt=2**53), BeforeValidator(whole_number)
]
_Positive: TypeAlias = Annotated[
    int, Field(strict=True, gt=0, lt=2**53), BeforeValidator(whole_number)
]
_Path: TypeAlias = Annotated[str, BeforeValidator(_path_text)]


class CompactionOverride(Record):
    reserve_tokens: _Count | None = None
    keep_recent_tokens: _Count | None = None


class CompactionSettings(Record):
    enabled: StrictBool = True
    reserve_tokens: _Count = 16384
    keep_recent_tokens: _Count = 20000
    model_overrides: dict[str, CompactionOverride] = Field(default={})

    def for_model(self, key: str) -> "CompactionSettings":
        """Returns these settings as they apply to the model `provider/id`."""
        override = self.model_overrides.get(key)
        return self.model_copy(update=override.model_dump(exclude_none=True)) if override else self


class BranchSummarySettings(Record):
    reserve_tokens: _Count = 16384


class ProviderRetrySettings(Record):
    max_retries: _Count = 0
    max_retry_delay_ms: _Count = 60_000
    """This is the longest wait that a server may ask for. 0 means no limit."""
    timeout_ms: _Count | None = None


class RetrySettings(Record):
    enabled: StrictBool = True
    max_retries: _Count = 3
    base_delay_ms: _Count = 2000
    max_agent_delay_ms: _Count = 60_000
    provider: ProviderRetrySettings = ProviderRetrySettings.model_construct()


class ImageSettings(Record):
    auto_resize: StrictBool = True
    block_images: StrictBool = False


class CheckpointSettings(Record):
    enabled: StrictBool = True
    max_files: _Count | None = None
    """The default depends on whether the directory is in a repository."""
    max_file_bytes: _Count = 10 * 2**20
    max_total_bytes: _Count | None = None


class ChildAgentSettings(Record):
    max_depth: _Positive = 1
    """At 1, a child cannot start children of its own."""
    max_at_once: _Positive = 10
    """This holds for the children of one session. Further calls wait for a place."""
    max_per_run: _Positive = 50
    """This counts all the descendants."""
    max_turns: _Positive = 200
    """This holds for each child, together with its descendants."""


class WorktreeSettings(Record):
    ignored: dict[str, Provision] = Field(default={})
    """It maps a pattern to the way in which a private copy gets the ignored things that fit it."""
    max_ignored_bytes: _Count = 2 * 2**30


class ResourceLists(Record):
    extensions: list[_Path] | None = None
    skills: list[_Path] | None = None
    prompts: list[_Path] | None = None


class Package(ResourceLists):
    """A folder of resources. A list narrows what is taken from it; an empty one takes nothing."""

    source: _Path
    autoload: StrictBool = True
    """If false, the lists only adjust the user's entry for the same package."""


class Settings(Record):
    """Holds the file's settings in snake case. Tables by model are keyed by `provider/id`."""

    # pydantic copies these defaults, and `model_construct` is slow with a `default_factory`.
    default_provider: str | None = None
    default_model: str | None = None
    enabled_models: list[str] = Field(default=[])
    default_thinking_level: ThinkingLevel | None = None
    model_thinking_levels: dict[str, ThinkingLevel] = Field(default={})
    thinking_budgets: dict[str, _Count] = Field(default={})
    """It maps a thinking level to a number of tokens."""

    steering_mode: QueueMode = "one-at-a-time"
    follow_up_mode: QueueMode = "one-at-a-time"
    # `model_construct` puts off building the validators until there is a file to check.
    compaction: CompactionSettings = CompactionSettings.model_construct()
    branch_summary: BranchSummarySettings = BranchSummarySettings.model_construct()
    retry: RetrySettings = RetrySettings.model_construct()
    images: ImageSettings = ImageSettings.model_construct()
    http_idle_timeout_ms: Annotated[_Count, BeforeValidator(_zero_if_disabled)] = 300_000
    """0 means no limit."""
    cache_retention: Literal["short", "long"] = "short"
    limits: Limits | None = None
    """These hold for each run, where its prompt and the flags give no other."""
    loop_detection: StrictBool = True

    default_tools: list[str] | None = None
    """Plain names replace the default tools; then `+name` and `-name` apply in order."""
    child_agents: ChildAgentSettings = ChildAgentSettings.model_construct()
    permission_rules: PermissionRules | None = None
    shell_path: _Path | None = None
    shell_command_prefix: str | None = None
    command_yield_seconds: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 120
    """A command with no timeout becomes a background job after this long. 0 means never."""
    pass_environment: list[str] = Field(default=[])
    """The tools' commands may see these variables although they hold API keys."""
    sandbox: SandboxMode | None = None
    """The default is `workspace` where there is a mechanism. A mode that is named must be had."""
    sandbox_writable_roots: list[_Path] = Field(default=[])
    sandbox_network: StrictBool = True
    session_dir: _Path | None = None
    checkpoints: CheckpointSettings = CheckpointSettings.model_construct()
    worktree: WorktreeSettings = WorktreeSettings.model_construct()

    default_project_trust: TrustDefault = "ask"
    enable_skill_commands: StrictBool = True
    """If true, skills are offered as commands. A typed `/skill:name` works regardless."""
    extensions: list[_Path] = Field(default=[])
    skills: list[_Path] = Field(default=[])
    prompts: list[_Path] = Field(default=[])
    # Without a bad filter, a package would load more than the user chose.
    packages: list[Annotated[Package, BeforeValidator(_as_package), ALL_OR_NOTHING]] = Field(
        default=[]
    )
