"""Users' own Python code: finding it by name, telling when it has changed, and taking it to workers."""

from stepgrid.users_code._fingerprint import Fingerprint, content_of
from stepgrid.users_code._inputs import Input, digest_now, inputs_of
from stepgrid.users_code._installed import installed_releases, is_library
from stepgrid.users_code._named import CodeLoader, names_code
from stepgrid.users_code._portable import OtherReleaseError, Portable, UsersCode
from stepgrid.users_code._reads import (
    CurrentReads,
    call_as_user,
    following_reads,
    names_read,
    record_of_reads,
)
