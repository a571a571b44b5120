"""The release's number, and a digest of its code."""

from functools import cache
from hashlib import sha256
from pathlib import Path

__version__ = "0.1.0"


@cache
def fingerprint() -> str:
    """Differs between any two copies of the package whose source differs."""
    root = Path(__file__).parent
    files = sorted((path.relative_to(root).as_posix(), path.read_text("utf-8")) for path in root.rglob("*.py"))
    return f"{__version__}, code {sha256(ascii(files).encode()).hexdigest()[:24]}"
