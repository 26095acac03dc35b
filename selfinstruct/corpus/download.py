"""Fetch one published file, whole and verified, or not at all."""

from pathlib import Path

from tqdm import tqdm


class DownloadError(Exception):
    pass


def download(url: str, sha256: str | None, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with tqdm(desc=path.name, total=1, unit="B", unit_scale=True) as bar:
        downloader = pooch.HTTPDownloader(progressbar=bar, timeout=10)
        try:
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
        except OSError as error:
            raise DownloadError(error) from error
        except ValueError as error:
            raise DownloadError("it arrived cut off or changed (its SHA-256 differs)") from error
