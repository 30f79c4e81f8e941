"""Finds the files with which a solver, as root of its image, could take over the verifier's programs."""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from oakbench.agent_workflow.sandbox.image_files import ImageFiles
from oakbench.documents import untrusted

_LARGEST_BYTES = 200_000_000
_PROGRAM = re.compile(
    r"(ba|da)?sh|env|chmod|timeout|xargs|curl|apt(-get)?|(python|pip)[\d.]*|pytest|uvx?"
    r"|cat|tee|[ef]?grep|diff|cmp|test|sed|[mg]?awk|wc|sort|head|tail|tr|cut|find|ls|stat|jq|(md5|sha\d+)sum"
)
_INSTALLED_BY_VERIFIERS = ("curl", "pytest")
_LOADED_FIRST = re.compile(
    r"etc/ld\.so\.preload"
    r"|.*/(site-packages|dist-packages|python3[\d.]*)/"
    r"([^/]*\.pth|[^/]*/entry_points\.txt|((site|user)customize|_?pytest|pluggy|unittest)(/.*)?\.py)"
)
_PACKAGE_RECORD = re.compile(
    r".*(\.dist-info/RECORD|/dpkg/(status|info/[^/]*\.md5sums)|/conda-meta/[^/]*\.json)"
)
_DIGEST = re.compile(rb"[\w-]{32,64}")
_RUNS_CODE = re.compile(rb"^(import\s|\[pytest11\])", re.M)
"""What makes a .pth file, or a list of entry points, run code in the verifier."""


def replaced_programs(files: ImageFiles, changed: Collection[str], search_path: str) -> list[str]:
    """Return the changed shells, interpreters and test runners that no package manager installed."""
    folders = {str(files.resolve(folder))[1:] for folder in search_path.split(os.pathsep)}

    def is_program(path: PurePosixPath) -> bool:
        if str(path.parent) not in folders or not _PROGRAM.fullmatch(path.name):
            return False
        return path.name in _INSTALLED_BY_VERIFIERS or any(files.had(f"{f}/{path.name}") for f in folders)

    suspects = sorted(n for n in changed if _LOADED_FIRST.fullmatch(n) or is_program(PurePosixPath(n)))
    records = filter(_PACKAGE_RECORD.fullmatch, changed) if suspects else ()
    recorded = {digest for name in records for digest in _DIGEST.findall(_read(files, name))}

    def is_honest(name: str) -> bool:
        target = str(files.resolve(name))[1:]
        if _family(target) != _family(name):
            return False
        content = _read(files, target)
        if target not in changed or (name.endswith((".pth", ".txt")) and not _RUNS_CODE.search(content)):
            return True
        return not recorded.isdisjoint(_digests(content))

    return [f"/{name}" for name in suspects if not is_honest(name)]


def _family(path: str) -> str:
    """Return a program's name without its version. All the shells are one family, as are all awks."""
    return re.sub(r"^(ba|da)(?=sh$)|^[mg](?=awk$)|[\d.]+$", "", os.path.basename(path))


def _read(files: ImageFiles, name: str) -> bytes:
    return untrusted.read(files.root, files.root / name, _LARGEST_BYTES) or b""


def _digests(content: bytes) -> Iterable[bytes]:
    """Return the content's digests as dpkg, conda and pip write them."""
    sha256 = hashlib.sha256(content)
    md5 = hashlib.md5(content, usedforsecurity=False)
    return (
        md5.hexdigest().encode(),
        sha256.hexdigest().encode(),
        base64.urlsafe_b64encode(sha256.digest()).rstrip(b"="),
    )
