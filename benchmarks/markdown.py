"""Markdown tables that also line up in a terminal, and the quantities in their cells."""

MISSING = "-"


def table(title, caption, rows):
    """A section with one table. Each row maps column headings to text."""
    headings = list(rows[0])
    lines = [headings, *([row[heading] for heading in headings] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])

    def aligned(cells):
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join([f"## {title}", "", caption, "", *map(aligned, lines), ""])


def duration(seconds):
    return _with_unit(seconds, {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9})


def size(count):
    return _with_unit(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1.0})


def factor(ratio):
    return MISSING if ratio is None else f"{_three_digits(ratio):g}x"


def _with_unit(value, units):
    if value is None:
        return MISSING
    value = _three_digits(value)
    unit = next((unit for unit, scale in units.items() if value >= scale), min(units, key=units.get))
    return f"{value / units[unit]:g} {unit}"


def _three_digits(value):
    return float(f"{value:.3g}")
