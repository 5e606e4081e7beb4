"""Users' text, kept from acting on a terminal or a spreadsheet."""


def plain(text: object) -> str:
    return "".join(c if c.isprintable() or c in "\u00a0\u202f" else ascii(c)[1:-1] for c in str(text))


def cell(text: object) -> str:
    """For CSV: a leading quote keeps a name from being run as a formula."""
    value = plain("" if text is None else text)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
