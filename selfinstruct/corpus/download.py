"""Fetch one published file, whole and verified, or not at all."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from tqdm import tqdm

from selfinstruct.core.files import replacing

_TIMEOUT_SECONDS = 10


class DownloadError(Exception):
    pass


def download(url: str, sha256: str, path: Path) -> None:
    checksum = hashlib.sha256()
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply, replacing(path) as draft:
            size = int(reply.headers.get("Content-Length", 0)) or None
            with draft.open("wb") as file, tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
                while chunk := reply.read(1 << 16):
                    checksum.update(chunk)
                    bar.update(file.write(chunk))
            if checksum.hexdigest() != sha256:
                raise DownloadError("it arrived cut off or changed (its SHA-256 differs)")
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(getattr(error, "reason", error)) from error
