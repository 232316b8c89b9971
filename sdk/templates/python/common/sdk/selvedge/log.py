"""The plugin's log, which `selvedge plugin logs`, `explain`, `plugin test` and `dev` show."""

from wit_world.imports.log import Level, write


def _write(level: Level, message: object) -> None:
    # The host takes only valid UTF-8, and text from a header may not be.
    write(level, str(message).encode(errors="backslashreplace").decode())


def info(message: object) -> None:
    _write(Level.INFO, message)


def warning(message: object) -> None:
    _write(Level.WARNING, message)


def error(message: object) -> None:
    _write(Level.ERROR, message)
