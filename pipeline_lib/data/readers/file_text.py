"""From a file's bytes to its text."""

import logging
import math
import re

from charset_normalizer import from_bytes

from pipeline_lib.errors import UserError

_log = logging.getLogger(__name__)
# In order of preference. With more candidates, or by its own ranking, the library misreads short Western files.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# What another script, or UTF-8 with a damaged byte, looks like in a Western code page.
_GARBLED_LINE = re.compile(r"(?:[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]|â€)[^\r\n]*")


def decode(content: bytes, where: str) -> str:
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding))
    text = str(match)
    if not match.encoding.startswith("utf"):
        if 4 * len(_GARBLED_LINE.findall(text)) > max(text.count("\n"), text.count("\r")):
            raise UserError(f"{where} is not wholly UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8")
        _log.warning("%s is read as Western European text. If it is in another code page, save it as UTF-8", where)
    return text
