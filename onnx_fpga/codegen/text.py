"""Names from a model, made safe to stand in source code."""

import re
import string
from collections import Counter


def identifier(text: str, length: int = 24) -> str:
    """The readable part of a name from a model, to follow a unique prefix."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[-length:].lstrip("_")


def comment(text: str) -> str:
    """A line comment. Anything that could end it, continue it or pass for code is escaped."""
    return "// " + re.sub(r"[^A-Za-z0-9 _.,:/'()\[\]<>=+-]", lambda m: f"%{ord(m[0]):02x}", text)


def string_literal(text: str) -> str:
    """For C and C++. Names come from the model, so all but the plainest bytes are escaped."""
    plain = f"{string.ascii_letters}{string.digits} _.,:;%/'=()[]{{}}-".encode()
    spelled = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(spelled)}"'


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def sum_text(terms: list[tuple[int, str]], offset: int = 0) -> str:
    """A sum of scaled variables."""
    parts = [name if factor == 1 else f"{name} * {factor}" for factor, name in terms if factor]
    if offset or not parts:
        parts.append(str(offset))
    return " + ".join(parts).replace("+ -", "- ")


class Names:
    """Gives out each name once."""

    def __init__(self, *taken: str) -> None:
        self._uses = Counter(taken)

    def fresh(self, hint: str) -> str:
        self._uses[hint] += 1
        return hint if self._uses[hint] == 1 else f"{hint}_{self._uses[hint]}"
