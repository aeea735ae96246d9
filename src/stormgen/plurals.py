"""Write a count with the singular or plural of its noun."""


def format_count(count: float, noun: str) -> str:
    """Return a count with its noun, such as "1 gap", "1,200 gaps" or "0.5 hours"."""
    return f"1 {noun}" if count == 1 else f"{count:,.10g} {noun}s"
