"""For commands that train or query many times, each of which would give the same advice."""

import logging


def say_each_message_once() -> None:
    """Not collective. For the rest of this process."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    logging.getLogger("mpirank").addFilter(is_new)
