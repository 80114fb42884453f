"""Gets the bytes of a source file, and refuses any that differ from what was planned."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline_lib.errors import UserError
from pipeline_lib.files import cache_folder, write_bytes
from pipeline_lib.spec.sources import SourceFile, blob_id, is_url, read_local

RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0)
TIMEOUT_SECONDS = 30


class DownloadError(Exception):
    """Its text is the cause alone. The caller knows the remedy."""


class NotFoundError(DownloadError):
    pass


def read_verified(file: SourceFile) -> bytes:
    if is_url(file.locations[0]):
        return _cached_download(file)
    content = read_local(Path(file.locations[0]))
    if blob_id(content) != file.blob_id:
        raise UserError(f"{file.locations[0]} changed after this run was planned: run the command again")
    return content


def _cached_download(file: SourceFile) -> bytes:
    folder = cache_folder() / "benchmark"
    if (
        file.blob_id
        and (cached := folder / file.blob_id).is_file()
        and blob_id(content := cached.read_bytes()) == file.blob_id
    ):
        return content
    content = _download(file)
    write_bytes(folder / blob_id(content), content)
    return content


def _download(file: SourceFile) -> bytes:
    def fault_of(content: bytes) -> str | None:  # pooch checks plain hashes, which git's blob ids are not
        return None if file.blob_id in {None, blob_id(content)} else f"its blob id is not {file.blob_id}"

    try:
        return download(file.locations, fault_of)
    except DownloadError as error:
        raise UserError(
            f"cannot download {file.locations[0]}: {error}. "
            "Check the network, or set data_source to a folder or URL that mirrors the benchmark"
        ) from None


def download(urls: Sequence[str], fault_of: Callable[[bytes], str | None] | None = None, **options: Any) -> bytes:
    """From the first of the URLs that exists. `options` are those of `requests.get`.

    Passing faults are tried again here, since pooch would also ask again for a file that is missing or forbidden.
    """
    for pause in (0.0, *RETRY_PAUSES):
        time.sleep(pause)
        try:
            content = _retrieve(urls, options)
        except OSError as error:
            status = _status(error)
            cause: str | None = f"HTTP {status}" if status else str(error)
            if status in {401, 403, 404}:
                raise (NotFoundError if status == 404 else DownloadError)(cause) from None
        else:
            if not (cause := fault_of(content) if fault_of else None):
                return content
    raise DownloadError(cause)


def _retrieve(urls: Sequence[str], options: dict[str, Any]) -> bytes:
    import pooch

    pooch.get_logger().setLevel("WARNING")  # it would print each URL, with any password in it
    downloader = pooch.HTTPDownloader(chunk_size=2**20, timeout=TIMEOUT_SECONDS, **options)
    try:
        with TemporaryDirectory() as folder:
            return Path(pooch.retrieve(urls[0], None, "file", folder, downloader=downloader)).read_bytes()
    except OSError as error:
        if _status(error) in {403, 404} and urls[1:]:  # object stores answer 403 for a file that they lack
            return _retrieve(urls[1:], options)
        raise


def _status(error: OSError) -> int | None:
    response = getattr(error, "response", None)  # the errors of requests are OSErrors that may carry one
    return None if response is None else response.status_code
