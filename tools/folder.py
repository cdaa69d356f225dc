"""Which files of a folder the document tools may see."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from supervisor_graphs.tools.formats import CONVERTED_SUFFIXES, UnreadableError, can_convert, text_of

MAX_FILE_BYTES = 50_000_000
RUN_DIRECTORY_MARK = "memory.sqlite"
CONTROL_OR_UNDECODABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Listing:
    """Both keyed by relative POSIX path."""

    versions: dict[str, str] = field(default_factory=dict)  # a version changes when its file must be read again
    skipped: dict[str, str] = field(default_factory=dict)  # the reason for each


def list_files(root: Path) -> Listing:
    """Walk the folder without following links: what a link may lead to is listed under its own name."""
    listing = Listing()
    converting = can_convert()
    folders = [""]
    while folders:
        folder = folders.pop()
        try:
            entries = [entry for entry in os.scandir(root / folder) if not entry.name.startswith(".")]
        except OSError as error:
            listing.skipped[folder or "."] = str(error.strerror)
            continue
        if folder and any(entry.name == RUN_DIRECTORY_MARK for entry in entries):
            continue
        for entry in entries:
            name = folder + entry.name
            try:
                if CONTROL_OR_UNDECODABLE.search(name):
                    listing.skipped[name] = "its name is not plain text"
                elif entry.is_symlink():
                    if not is_visible(root, real_path(entry.path)):
                        listing.skipped[name] = "a link to something hidden or outside the folder"
                    entry.stat()  # names a broken link
                elif entry.is_dir():
                    folders.append(name + "/")
                elif entry.is_file():
                    listing.versions[name] = _version(entry, converting)
                else:
                    listing.skipped[name] = "not a regular file"
            except OSError as error:
                listing.skipped.setdefault(name, str(error.strerror))
    return listing


def _version(entry: os.DirEntry[str], converting: bool) -> str:
    stat = entry.stat()
    # Installing the extra is a reason to try a skipped PDF again.
    converted = converting and entry.name.lower().endswith(CONVERTED_SUFFIXES)
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {converted}"


def real_path(path: str | os.PathLike[str]) -> Path:
    """`Path.resolve`, except that a loop of links is no error on any version of Python."""
    return Path(os.path.realpath(path))


def is_visible(root: Path, path: Path) -> bool:
    """Whether a real path is in the folder, and neither hidden nor in a run directory."""
    if not path.is_relative_to(root):
        return False
    steps = (step for step in (path, *path.parents) if root in step.parents)
    return not any(step.name.startswith(".") or (step / RUN_DIRECTORY_MARK).exists() for step in steps)


def read_file(path: Path) -> str:
    if real_path(path) != path:  # a Windows junction, or a link made since the listing
        raise UnreadableError("behind a link")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableError(f"over {MAX_FILE_BYTES // 1_000_000} MB")
    return text_of(path.read_bytes(), path.suffix.lower())
