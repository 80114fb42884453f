"""Writes one file of a package index to standard output: `python -m pipeline_lib.data.pip_download PROJECT FILE`.

`pip download` would run a source archive's setup.py. This borrows only pip's finder and session, and with them the
user's indexes, proxy, certificates and credentials. It is a process of its own because pip reconfigures logging.
"""

import sys
from typing import Any

from pip._internal.commands import create_command


def download(project: str, filename: str) -> bytes:
    command: Any = create_command("download")
    options, _ = command.parse_args(["--no-input"])
    with command.main_context():
        session = command.get_default_session(options)
        for candidate in command._build_package_finder(options, session).find_all_candidates(project):
            if candidate.link.filename == filename:
                response = session.get(candidate.link.url_without_fragment, headers={"Accept-Encoding": "identity"})
                response.raise_for_status()
                return bytes(response.content)
    sys.exit(f"none of pip's indexes offers {filename}")


if __name__ == "__main__":
    sys.stdout.buffer.write(download(*sys.argv[1:]))
