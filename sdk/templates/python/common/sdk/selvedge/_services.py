"""What a plugin can ask its host for."""

import json
from typing import Any

from wit_world.imports import client as host_client
from wit_world.imports import config as host_config
from wit_world.imports import counters, secrets
from wit_world.imports import profile as host_profile

Client = host_client.Facts


def config(key: str) -> str | None:
    """A value from the plugin's `config` table in the site file, as text."""
    return host_config.get(key)


def setting(key: str, default: Any = None) -> Any:
    """The same as a number, a bool, a list or a dict. Text that is not JSON stays text."""
    text = config(key)
    try:
        return default if text is None else json.loads(text)
    except ValueError:
        return text


def only_settings(*known: str) -> None:
    """Raises if the `config` table has any other key, so that a misspelt setting is not taken for an absent one."""
    if unknown := set(host_config.keys()).difference(known):
        raise ValueError(f"the setting `{min(unknown)}` is not known: the plugin takes {', '.join(known) or 'none'}")


def secret(name: str) -> str | None:
    """A value from the plugin's `secrets` table."""
    return secrets.get(name)


def profile(field: str) -> str | None:
    """The visitor's value for one of the fields that the plugin's `profile` lists."""
    return host_profile.get(field)


def count(name: str, amount: int = 1) -> None:
    """Adds to a counter, which `selvedge plugin counters` shows."""
    if not isinstance(amount, int) or not 0 <= amount < 1 << 64:
        raise ValueError(f"cannot add {amount!r} to the counter {name}")
    counters.add(name, amount)


def client() -> Client | None:
    """The visitor's `address`, `country`, `protocol` and `pop`. Only filters and handlers get them."""
    return host_client.get()
