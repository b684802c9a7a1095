"""Moving a version of the code between two hosts, on a connection that is open already.

Only the texts that the receiver lacks travel. It stores each under the hash that it works out
itself, so no name from another host ever says where a file is written.
"""

import base64
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from admit.batch.hosts import ssh
from admit.errors import AdmitError
from admit.settings import Settings
from admit.snapshot.store import CodeStore, Files, MissingCode, id_of, is_well_formed
from admit.util.portable_text import native, portable
from admit.util.records import Record

_BYTES_PER_LINE = 8 << 20
Ask = Callable[..., Record]


def send_code(ask: Ask, store: CodeStore, version: str) -> None:
    files = _portable(store.files(version))
    lacking = ask("code_lacking", files=files)["hashes"]
    while lacking:
        texts = _some_texts(store, lacking)
        ask("code_texts", texts=texts)
        lacking = lacking[len(texts) :]
    ask("code_version", files=files)


def fetch_code(settings: Settings, version: str, addresses: Iterable[str]) -> None:
    """Have a version in this host's store, from the first of these hosts that has it."""
    store = CodeStore(settings)
    for address in () if store.has(version) else addresses:
        with contextlib.suppress(ssh.FarError), ssh.Call(settings, address) as call:
            files = _checked(call.ask("code_files", code=version)["files"])
            lacking = sorted(store.lacking(files))
            while lacking and (texts := call.ask("code_of", hashes=lacking)["texts"]):
                store.add_texts(map(base64.b64decode, texts))
                lacking = lacking[len(texts) :]
            if id_of(files) == version:
                _add_version(store, files)
                break
    store.files(version)


def answer(store: CodeStore, question: Mapping[str, Any]) -> Record:
    """The far end of those two."""
    match question["do"]:
        case "code_lacking":
            return {"hashes": sorted(store.lacking(_checked(question["files"])))}
        case "code_texts":
            store.add_texts(map(base64.b64decode, question["texts"]))
        case "code_version":
            _add_version(store, _checked(question["files"]))
        case "code_files":
            return {"files": _portable(store.files(os.path.basename(question["code"])))}
        case "code_of":
            return {"texts": _some_texts(store, map(os.path.basename, question["hashes"]))}
    return {}


def _some_texts(store: CodeStore, hashes: Iterable[str]) -> list[str]:
    """The first of these texts, as many as one line takes."""

    def within_a_line() -> Iterator[bytes]:
        size = 0
        for text in map(store.text, hashes):
            yield text
            if (size := size + len(text)) > _BYTES_PER_LINE:
                return

    return [base64.b64encode(text).decode() for text in within_a_line()]


def _add_version(store: CodeStore, files: Files) -> None:
    if store.lacking(files):
        raise MissingCode("some of the snapshot did not arrive", "try again")
    store.add_version(files)


def _portable(files: Files) -> Files:
    return {portable(name): entry for name, entry in files.items()}


def _checked(sent: Files) -> Files:
    if not is_well_formed(files := {native(name): entry for name, entry in sent.items()}):
        raise AdmitError("the snapshot names a file outside its project", "submit it again")
    return files
