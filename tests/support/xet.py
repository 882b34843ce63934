"""As much of the Xet protocol as the real client needs to download a file from the stand-in hub.

Each file is one xorb, Xet's block of storage, whose chunks are not compressed.
"""

import hashlib
import json
import re
import time

_CHUNK = 2**16


def headers_of(hub, commit, data):
    """What tells the hub client to take this route."""
    return {
        "X-Xet-Hash": _name(data),
        "X-Xet-Refresh-Route": f"{hub.url}/api/models/any/repo/xet-read-token/{commit}",
    }


def answer(hub, path, wanted_range):
    """The status, body and headers, or None for a path that is not Xet's."""
    if "/xet-read-token/" in path:
        token = {"X-Xet-Access-Token": "stand-in", "X-Xet-Token-Expiration": int(time.time()) + 3600}
        return 200, b"{}", token | {"X-Xet-Cas-Url": hub.url}
    if not (route := re.fullmatch(r"/(v1/reconstructions|xorbs)/(\w+)", path)):
        return None
    data = next(data for files in hub.commits.values() for data in files.values() if _name(data) == route[2])
    chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
    xorb = b"".join((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks)
    if route[1] == "xorbs":
        return 206, xorb, {"Content-Range": f"bytes 0-{len(xorb) - 1}/{len(xorb)}"}
    if wanted_range and not wanted_range.startswith("bytes=0-"):
        return 416, b"", {}
    whole = {"start": 0, "end": len(chunks)}
    source = {"url": f"{hub.url}/xorbs/{route[2]}", "url_range": {"start": 0, "end": len(xorb) - 1}}
    plan = {
        "offset_into_first_range": 0,
        "terms": [{"hash": route[2], "unpacked_length": len(data), "range": whole}],
        "fetch_info": {route[2]: [{"range": whole, **source}]},
    }
    return 200, json.dumps(plan).encode(), {"Content-Type": "application/json"}


def _name(data):
    return hashlib.blake2s(data).hexdigest()
