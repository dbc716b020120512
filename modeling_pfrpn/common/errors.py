"""The errors that bad input raises. The command line prints each as one line."""


class DataError(ValueError):
    """Annotations or settings cannot be used. The message names the file and the entry."""


class ImageError(ValueError):
    """An image is missing, damaged, too large or in a form that is not supported."""


def printable(text: str) -> str:
    """For a line with users' names in it, which stay text on a terminal too."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
