"""Masks keys and passwords in what is stored or shown."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

_PIECE_LENGTH = 12
_SHORTEST_SECRET = 6  # masking anything shorter would only damage the text
SHORTEST_ISSUED_KEY = 16
"""A shorter key is one that somebody made up, such as 123456, and may be in an answer by chance."""
_KEY_NAME = re.compile(r"TOKEN|SECRET|PASS|CREDENTIAL|COOKIE|(KEY|AUTH|_PAT|_PWD)$", re.IGNORECASE)


class Secrets:
    """Replaces secrets with asterisks of the same length.

    Pieces of a secret are masked too, because a stream may split it between events.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        long = (value for value in values if len(value) >= _SHORTEST_SECRET)
        whole = {os.fsencode(text) for value in long for text in (value, json.dumps(value)[1:-1])}
        pieces = {text[at : at + _PIECE_LENGTH] for text in whole for at in _piece_starts(len(text))}
        self._texts = sorted(whole | pieces, key=len, reverse=True)

    @classmethod
    def in_variables(cls, variables: Mapping[str, str], keys: Collection[str] | None = None) -> "Secrets":
        """Return the values of `keys`, and the login in any address. By default, keys are known by name."""
        if keys is None:
            keys = [
                name for name in variables if _KEY_NAME.search(name) and not os.path.exists(variables[name])
            ]
        return cls(
            text
            for name, value in variables.items()
            for text in ([value.strip()] if name in keys else _login(value))
        )

    def mask(self, data: bytes) -> bytes:
        masked = data
        for text in self._texts:
            masked = masked.replace(text, b"*" * len(text))
        return masked

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")

    def mask_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        longest, held = max(map(len, self._texts), default=0), b""
        for chunk in chunks:
            # The end is held back unmasked, so that a key that continues in the next chunk is found whole.
            data = held + chunk
            cut = self._before_any_secret(data, max(len(data) - longest, 0))
            yield self.mask(data[:cut])
            held = data[cut:]
        yield self.mask(held)

    def _before_any_secret(self, data: bytes, cut: int) -> int:
        """Move `cut` back to the start of any secret that it would split."""
        starts = (data.find(text, max(cut - len(text) + 1, 0), cut + len(text) - 1) for text in self._texts)
        return min((start for start in starts if start >= 0), default=cut)


def _piece_starts(length: int) -> set[int]:
    return (
        {*range(0, length - _PIECE_LENGTH, _PIECE_LENGTH), length - _PIECE_LENGTH}
        if length > _PIECE_LENGTH
        else set()
    )


def _login(address: str) -> list[str]:
    """Return the part of an address between the optional scheme and the @, and the password in that part."""
    login = address.rpartition("@")[0].rpartition("://")[2]
    return [login, login.partition(":")[2]]
