"""The order of files in a folder."""

import re
from pathlib import Path


def natural(name: str) -> list[tuple[int, str]]:
    """A sorting key by which `image2` comes before `image10`."""
    parts = re.split(r"([0-9]+)", name.lower())
    return [(int(part), "") if position % 2 else (0, part) for position, part in enumerate(parts)]


def visible_files(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return sorted(found, key=lambda path: natural(path.name))
