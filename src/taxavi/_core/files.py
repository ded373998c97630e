"""Writes that leave either the whole new file or the whole old one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path beside the target, and move it into place if the block succeeds."""
    target = target.resolve()  # Replacing a link would leave the file behind it stale.
    with TemporaryDirectory(dir=target.parent, prefix=".taxavi-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)  # A private file stays private.
        scratch.replace(target)
