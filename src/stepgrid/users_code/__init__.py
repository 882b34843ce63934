"""Users' own Python code: finding it by name, telling when it has changed, and taking it to workers."""

from stepgrid.users_code._fingerprint import Fingerprint, content_of
from stepgrid.users_code._installed import installed_releases, is_library
from stepgrid.users_code._named import CodeLoader, names_code
from stepgrid.users_code._portable import Portable, UsersCode

__all__ = [
    "CodeLoader",
    "Fingerprint",
    "Portable",
    "UsersCode",
    "content_of",
    "installed_releases",
    "is_library",
    "names_code",
]
