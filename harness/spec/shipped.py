from pathlib import Path


def shipped(relative: str) -> Path:
    """A path that the wheel holds inside the package, and a checkout beside it."""
    package = Path(__file__).parent.parent
    root = package / "shipped"
    return (root if root.is_dir() else package.parent) / relative
