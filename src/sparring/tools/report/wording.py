"""Numbers as people read them."""


def short_number(value: float, digits: int = 6) -> str:
    """1500000 is 1.5M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.{digits}g}{suffix}"
    return f"{value + 0.0:.{digits}g}"  # Adding 0 mends a negative zero.


def duration(seconds: float) -> str:
    """In the two largest units, and without one that is 0."""
    hours, rest = divmod(round(seconds), 3600)
    parts = [(hours, "h"), (rest // 60, "min")] if hours else [(rest // 60, "min"), (rest % 60, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"
