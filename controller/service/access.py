"""Where a service listens, and the token that guards it."""

import contextlib
import ipaddress
import os
import re
import secrets
import sys
from pathlib import Path
from typing import NamedTuple, Self

from qloop.drivers.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1:8750"
TOKEN = "token"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """With no host it is loopback."""
        parts = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]*)):)?([0-9]{1,5})", text)
        if not parts or int(parts[3]) > 65535:
            raise InputError(f"--http {text}: write it as HOST:PORT, like {DEFAULT_ADDRESS} or [::1]:8750")
        return cls(parts[1] or parts[2] or "127.0.0.1", int(parts[3]))

    @property
    def url(self) -> str:
        """By which this machine reaches it."""
        return f"http://{self._replace(host={'0.0.0.0': '127.0.0.1', '::': '::1'}.get(self.host, self.host))}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def read_token(file: Path) -> str:
    try:
        token = file.read_text(encoding="ascii", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token in {file}: {error.strerror}; only its owner can") from None
    if not re.fullmatch(r"[\w-]{20,200}", token, re.ASCII):
        raise InputError(f"{file} does not hold a token; the service keeps its own in RUN/{TOKEN}")
    return token


class Token:
    """A run's token. One that others could have read is replaced."""

    def __init__(self, run: Path) -> None:
        self._file = run / TOKEN
        self.text, self.saved, self.replaced = secrets.token_urlsafe(32), False, self._file.exists()
        with contextlib.suppress(OSError, InputError):
            if sys.platform == "win32" or not self._file.stat().st_mode & 0o077:
                self.text, self.saved, self.replaced = read_token(self._file), True, False
        self.save()

    def save(self) -> None:
        """A full disk leaves `saved` false, for another try."""
        if not self.saved:
            with contextlib.suppress(OSError):
                self._file.unlink(missing_ok=True)
                with open(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                    file.write(self.text + "\n")
                self.saved = True
