"""Lays a package out as pip would install it, in a folder that Python takes for site-packages."""

import base64
import hashlib
import shutil


def install(folder, name, source, version="1.0", entry_points=""):
    """Returns the folder to put on the path."""
    site = folder / "site-packages"
    for earlier in site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(earlier)
    info = site / f"{name}-{version}.dist-info"
    info.mkdir(parents=True)
    (site / f"{name}.py").write_text(source)
    digest = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode().rstrip("=")
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text(f"{name}.py,sha256={digest},{len(source)}\n")
    (info / "entry_points.txt").write_text(entry_points)
    return site
