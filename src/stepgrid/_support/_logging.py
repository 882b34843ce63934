"""The `stepgrid` logger. It says nothing until the program that uses the library gives it a handler."""

import logging

logger = logging.getLogger("stepgrid")
logger.addHandler(logging.NullHandler())
