"""The release's number, and a digest of its code."""

from functools import cache
from hashlib import sha256
from pathlib import Path

__version__ = "0.1.0"


@cache
def source_digest() -> str:
    """Differs between any two copies of the package whose code or templates differ."""
    root = Path(__file__).parent
    paths = [*root.rglob("*.py"), *root.glob("report/templates/*.*")]
    files = sorted((path.relative_to(root).as_posix(), path.read_text("utf-8")) for path in paths)
    return sha256(ascii(files).encode()).hexdigest()[:24]


def fingerprint() -> str:
    return f"{__version__}, code {source_digest()}"
