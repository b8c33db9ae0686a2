"""Download data files, and cache them in the data directory."""

import hashlib
import os
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen
from uuid import uuid4
from zipfile import is_zipfile

from sklearn.datasets import get_data_home

DirectoryPath = str | os.PathLike[str] | None

CAUSALLIB_URL = (
    "https://raw.githubusercontent.com/BiomedSciAI/causallib/"
    "803a4d34eaf09980258b498631d6af15017528dc/causallib/datasets/data/"
)
_TIMEOUT_SECONDS = 30


def fetch_file(
    name: str, url: str, sha256: str | None, data_home: DirectoryPath
) -> Path:
    """Return the path of `name`, such as "ihdp/file.npz", in the data directory.

    `url` is the file's URL or, if it ends in a slash, that of its directory. If
    `sha256` is None, the file must be a zip archive, such as an .npz file.
    """
    data_directory = data_home or os.environ.get("SKLEARN_ITE_DATA")
    path = (
        Path(data_directory or Path(get_data_home(), "sklearn_ite")).expanduser() / name
    )
    if path.exists() and (sha256 or is_zipfile(path)):
        return path
    if url.endswith("/"):
        url += path.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
        if sha256 and hashlib.sha256(content).hexdigest() != sha256:
            raise OSError(f"its SHA256 checksum is not {sha256}")
        if not sha256 and not is_zipfile(BytesIO(content)):
            raise OSError("it is not a zip archive")
        temporary_path = path.with_suffix(f".{uuid4().hex}.part")
        temporary_path.write_bytes(content)
        return temporary_path.replace(path)
    except (OSError, HTTPException) as error:
        raise OSError(
            f"{path} is missing and could not be downloaded from {url}: {error}. Put "
            "the file there, or set data_home or SKLEARN_ITE_DATA to the data "
            "directory that contains it."
        ) from error


def check_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
