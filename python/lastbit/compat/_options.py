from typing import Any


def refuse(function: str, /, **options: Any) -> None:
    """Raises for any of an original's options that is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            got = type(value).__name__
            raise NotImplementedError(
                f"{function}: {name}: expected None, since lastbit lacks this option, got a {got}"
            )
