"""Prepares a task as a sweep would, for tests of what happens before any model is loaded."""

from stepgrid.sweep._settings import Settings
from stepgrid.sweep.planning._entries import prepare


def prepared_task(given, **options):
    return prepare(given, Settings.checked(**options)).tasks[-1]


def prepared_data(given, **options):
    """What the measure's `prepare` returned."""
    with prepared_task(given, **options).measure.opened() as prepared:
        return prepared.data


def key_of(given, **options):
    return prepared_task(given, **options).info.key
