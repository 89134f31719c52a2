"""What went wrong with the store's file, in words that name the fix."""

from pathlib import Path

_FIXES = {
    "SQLITE_FULL": "Free some room on its disk.",
    "SQLITE_IOERR": "Check its disk, and that it has room.",
    "SQLITE_READONLY": "Make the file and its folder writable.",
    "SQLITE_CANTOPEN": "Check that it is a file, in a folder that can be written.",
    "SQLITE_BUSY": "Another program is writing to it; close that one.",
    "SQLITE_CORRUPT": "Restore it from a backup, or move it aside to start empty.",
    "SQLITE_NOTADB": "Restore it from a backup, or move it aside to start empty.",
}


def explain(path: Path, verb: str, error: BaseException) -> str:
    if isinstance(error, OSError):
        cause, code = error.strerror, "SQLITE_CANTOPEN"
    else:
        cause, code = str(error), "_".join(getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[:2])
    return f"the store {path} cannot be {verb}: {cause}. {_FIXES.get(code, '')}".rstrip()
