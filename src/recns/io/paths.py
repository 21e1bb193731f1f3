"""Resolution of input paths, and validation of output paths."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from recns.errors import RecnsError

PathLike = str | os.PathLike[str]
PARQUET = ".parquet", ".pq"


def resolve_path(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def find_files(source: PathLike) -> list[Path]:
    """Return the file itself, a directory's Parquet files, or a glob's matches."""
    path = Path(source).expanduser()
    if os.path.isdir(path):
        if files := _find_parquet_files(path):
            return files
        raise RecnsError(f"{path} has no Parquet files. Name a file, or a glob: '{path}/*.csv'.")
    if os.path.exists(path):
        return [path]
    if files := sorted(map(Path, filter(os.path.isfile, glob.glob(str(path), recursive=True)))):
        return files
    raise RecnsError(f"There is no file {path}. Check the path.")


def _find_parquet_files(directory: Path) -> list[Path]:
    """Skip names that start with _ or ., which are metadata or incomplete files."""
    return sorted(
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in PARQUET
        and not any(part.startswith(("_", ".")) for part in file.relative_to(directory).parts)
        and file.is_file()
    )


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise if `path` cannot be written, or is one of `inputs`."""
    target = resolve_path(path)
    if os.path.exists(target) and not target.is_file():
        raise RecnsError(f"{path} is a folder or a device. Give the name of a file.")
    if not os.path.isdir(target.parent):
        raise RecnsError(f"The directory {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise RecnsError(f"The directory {target.parent} is not writable. Choose another.")
    for source in filter(None, inputs) if os.path.exists(target) else ():
        if os.path.isdir(directory := resolve_path(source)):
            files = [*_find_parquet_files(directory), *directory.glob("train*.txt")]
        else:
            files = find_files(source)
        if any(file.exists() and target.samefile(file) for file in files):
            raise RecnsError(f"{path} is also an input, and would be overwritten. Choose another.")


def create_directory(path: PathLike) -> Path:
    directory = Path(path).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RecnsError(f"Cannot create the folder {directory}: {error.strerror}.") from None
    return directory
