"""Writing a file whole or not at all."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path`, or leave it as it was."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    with TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
