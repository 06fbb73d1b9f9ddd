import io
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Never wrapped or cut, so that ids can be copied."""
    # Imported here, since a run of tests prints no table and rich is slow to load.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    layout = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1))
    for row in rows:
        layout.add_row(*(Text(str(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=1000, color_system=None).print(layout)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def format_metric(value: float, digits: int = 5) -> str:
    """A count, such as a pool's tokens, is written out whole."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
