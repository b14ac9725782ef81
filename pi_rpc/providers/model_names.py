"""Finds the model that a name, a part of a name or a pattern means.

Many providers serve the same ids, and a key may be in the environment for other work. So a name
reaches a provider only if it starts with that provider's name, or if the user set that provider up
and nothing else could be meant.
"""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from pi_rpc.providers.catalogue import ANTHROPIC, LEFT_OUT
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_list import ModelList
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.models import THINKING_LEVELS

_MOST_SHOWN = 12
_HOW_TO_NAME = "To use a model that is not listed, name it as provider/id."


def model_of(models: ModelList, provider: str, name: str, *, exact: bool) -> Model:
    """Returns a model of one provider, which need not be listed."""
    if provider not in models.providers:
        raise no_such_provider(models.providers, provider, name)
    if not name:
        raise NotFoundError("model", f"{provider}/", _HOW_TO_NAME)
    listed = models.of(provider)
    found = listed.get(name) or listed.get(name.removeprefix(f"{provider}/"))
    if not (found or exact or _could_be_an_id(name, listed.values())):
        found = _only(name, _with_part(name, listed.values()), provider)
    return found or models.define(provider, name)


def model_named(
    models: ModelList, name: str, *, allow_unknown: bool, exact: bool, usual: Model | None
) -> Model:
    """Returns the model that a name means, when no provider is given beside it."""
    if not name:
        raise NotFoundError("model", name, _HOW_TO_NAME)
    prefix, _, id = name.partition("/")
    own = _own_named(models, name)
    if id and (prefix in models.providers or (prefix in LEFT_OUT and not own)):
        return _with_prefix(models, name, own, exact=exact, is_start=allow_unknown)
    usual = usual or models.default()
    if found := _listed_by_id(models, name, own, usual):
        return found
    takes_any = allow_unknown and _may_be_anthropics(models, name, usual)
    if found := _among_set_up(models, name, usual, exact=exact, takes_any=takes_any):
        return found
    if not takes_any:
        others = models.everything()
        near = _with_id(name, others) or ([] if exact else _with_part(name, others))
        if near or not allow_unknown:
            raise NotFoundError("model", name, _advice(name, near, others))
    return models.define(ANTHROPIC, name)


def match_patterns(
    models: ModelList, patterns: Sequence[str], unlisted: Model | None, usual: str | None
) -> list[Model]:
    """Returns the models that names, parts and globs pick, each once and in that order."""
    matches: dict[str, Model] = {}
    for pattern in filter(None, map(str.strip, patterns)):
        picked = match_pattern(models, pattern, unlisted, usual)
        stem, _, suffix = pattern.rpartition(":")
        if not picked and stem and suffix in THINKING_LEVELS:  # pi lets a level follow a name.
            picked = match_pattern(models, stem, unlisted, usual)
        matches.update((model.key, model) for model in picked)
    return list(matches.values())


def match_pattern(
    models: ModelList, pattern: str, unlisted: Model | None, usual: str | None
) -> list[Model]:
    glob, (prefix, slash, _) = pattern.lower(), pattern.partition("/")
    is_prefixed = bool(slash) and prefix.lower() in models.providers
    others: Iterable[Model] = models.offered(ambient=False)
    if is_prefixed:  # Resellers' ids start with a maker's name too, but `openai/*` is not them.
        others = models.of(prefix.lower()).values()
    elif models.has_private_server:  # The pattern may be meant for that server's models.
        others = (
            each
            for each in others
            if each.provider == usual or not models.is_from_environment(each)
        )
    pool = list(filter(None, [models.first, *models.own, *others, unlisted]))
    return (
        _own_named(models, pattern)
        or [model for model in pool if pattern in (model.key, model.id)]
        or [m for m in pool if any(fnmatchcase(name.lower(), glob) for name in (m.key, m.id))]
        or ([] if is_prefixed else _with_part(pattern, pool))
    )


def search_models(models: ModelList, text: str) -> list[Model]:
    words = text.lower().split()
    labelled = ((f"{model.key} {model.name}".lower(), model) for model in models.everything())
    return [model for label, model in labelled if all(word in label for word in words)]


def no_such_provider(providers: Collection[str], provider: str, id: str) -> NotFoundError:
    if provider in providers:
        advice = "That provider lists no models."
    else:
        advice = LEFT_OUT.get(provider) or f"The providers are: {', '.join(providers)}."
    return NotFoundError("model", f"{provider}/{id}", advice)


def _own_named(models: ModelList, name: str) -> list[Model]:
    own = list(filter(None, [models.first, *models.own]))
    return [m for m in own if m.key == name] + [m for m in own if m.id == name]


def _with_prefix(
    models: ModelList, name: str, own: list[Model], *, exact: bool, is_start: bool
) -> Model:
    """Returns what `provider/id` means. A local server may have it as an id: google/gemma-4."""
    provider, _, id = name.partition("/")
    if not own:
        return model_of(models, provider, id, exact=exact)
    found = next(filter(models.is_usable, own), own[0])
    named = models.of(provider).get(id)
    if not named or models.is_own(named) or not models.is_set_up(named):
        return found
    if is_start and found.key != name:
        advice = f"Name it as {found.key}, or give the provider {provider} separately."
        raise NotFoundError("model", name, f"Two providers could be meant. {advice}")
    return named  # A client that shows a list has no other name for it.


def _listed_by_id(
    models: ModelList, id: str, own: list[Model], usual: Model | None
) -> Model | None:
    """Returns the user's own model with that id, or else the usual provider's, usable or not."""
    at_usual = models.of(usual.provider).get(id) if usual else None
    configured = next((model for model in own if model.provider != ANTHROPIC), None)
    if configured and at_usual not in own:
        at_usual = None
    usable = filter(models.is_usable, filter(None, [at_usual, *own]))
    return next(usable, at_usual or configured)


def _may_be_anthropics(models: ModelList, name: str, usual: Model | None) -> bool:
    """Tells whether anthropic is in use, and may well serve an id that it does not list."""
    if usual is None or usual.provider != ANTHROPIC:
        return False
    return name.startswith("claude-") or not models.status.has_built_in_address(usual)


def _among_set_up(
    models: ModelList, name: str, usual: Model | None, *, exact: bool, takes_any: bool
) -> Model | None:
    provider = usual.provider if usual else ""
    is_private = bool(usual and not models.status.has_built_in_address(usual))
    if takes_any and not is_private:
        pool = list(models.of(ANTHROPIC).values())
    else:
        others = filter(models.is_set_up, models.offered(ambient=False))
        if is_private:  # The name may be one that the user's own server has and does not list.
            others = filter(lambda m: m.provider in (ANTHROPIC, *models.configured), others)
        pool = [*models.of(provider).values(), *(m for m in others if m.provider != provider)]
    if takes_any and is_private and _could_be_an_id(name, pool):
        return None
    for find in (_with_id,) if exact else (_with_id, _with_part):
        if found := find(name, pool) or find(name, models.own):
            return _only(name, found, provider)
    return None


def _could_be_an_id(name: str, models: Iterable[Model]) -> bool:
    """Tells whether a name may be an id of its own, as gpt-5 is beside gpt-5.4."""
    return any(model.id.startswith(name) for model in models)


def _with_id(name: str, models: Iterable[Model]) -> list[Model]:
    return [model for model in models if model.id == name]


def _with_part(name: str, models: Iterable[Model]) -> list[Model]:
    part = name.lower()
    return [model for model in models if part in model.id.lower() or part in model.name.lower()]


def _only(name: str, found: Sequence[Model], usual: str) -> Model | None:
    """Returns the one model that a part means, or raises if it could mean several."""
    # haiku-4-5 means the id that ends so, and not also the dated ones that extend that id.
    shortest = min(map(_last_part, found), key=len, default="")
    if shortest.endswith(name.lower()) and all(_last_part(m).startswith(shortest) for m in found):
        found = [model for model in found if _last_part(model) == shortest]
    if len(set(map(_last_part, found))) == 1:
        found = [model for model in found if model.provider == usual] or found
    if len(found) > 1:
        raise NotFoundError("model", name, f"Several match it. Did you mean {_listing(found)}?")
    return found[0] if found else None


def _last_part(model: Model) -> str:
    return model.id.rpartition("/")[2].lower()


def _advice(name: str, near: Sequence[Model], models: Sequence[Model]) -> str:
    from difflib import get_close_matches

    if not near:
        by_id = {model.id: model for model in reversed(models)}
        near = [by_id[id] for id in get_close_matches(name, by_id)]
    return f"Did you mean {_listing(near)}? {_HOW_TO_NAME}" if near else _HOW_TO_NAME


def _listing(models: Sequence[Model]) -> str:
    more = len(models) - _MOST_SHOWN
    shown = ", ".join(model.key for model in models[:_MOST_SHOWN])
    return f"{shown} or {more} more" if more > 0 else shown
