"""Gets the bytes of a source file, and refuses any that differ from what was planned."""

import time
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.files import cache_folder, write_bytes
from pipeline_lib.spec.sources import SourceFile, blob_id, is_url, read_local

RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0)
TIMEOUT_SECONDS = 30


def read_verified(file: SourceFile) -> bytes:
    if is_url(file.locations[0]):
        return _cached_download(file)
    content = read_local(Path(file.locations[0]))
    if blob_id(content) != file.blob_id:
        raise UserError(f"{file.locations[0]} changed after this run was planned: run the command again")
    return content


def _cached_download(file: SourceFile) -> bytes:
    if file.blob_id is None:
        return _download(file)
    cached = cache_folder() / "benchmark" / file.blob_id
    if cached.is_file() and blob_id(content := cached.read_bytes()) == file.blob_id:
        return content
    content = _download(file)
    write_bytes(cached, content)
    return content


def _download(file: SourceFile) -> bytes:
    import requests

    for pause in (0.0, *RETRY_PAUSES):
        time.sleep(pause)
        try:
            for url in file.locations:
                response = requests.get(url, timeout=TIMEOUT_SECONDS)
                if response.status_code != 404:
                    break
        except requests.RequestException as error:
            cause = str(error)
            continue
        if response.ok and file.blob_id in {None, blob_id(response.content)}:
            return response.content
        cause = f"its blob id is not {file.blob_id}" if response.ok else f"HTTP {response.status_code}"
        if response.status_code in {401, 403, 404}:
            break
    raise UserError(
        f"cannot download {file.locations[0]}: {cause}. "
        "Check the network, or set data_source to a folder or URL that mirrors the benchmark"
    )
