"""Counts and users' names, as messages put them."""


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def printable(text: str) -> str:
    """One line that any terminal takes: a file's name may hold control characters, or bytes of no text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
