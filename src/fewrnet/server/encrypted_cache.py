"""A cache on disk whose key exists only in memory, so that nothing in it can be read after the server is killed."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


@dataclass(frozen=True)
class EncryptedCache:
    """A `PageCache` in an existing `directory`. Worker processes share it by receiving a pickled copy."""

    directory: Path
    secret: bytes = field(default_factory=lambda: AESGCM.generate_key(256), repr=False)

    def get(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it is absent, partly written or altered."""
        try:
            data = self._get_path(key).read_bytes()
            return AESGCM(self.secret).decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], key.encode())
        except OSError, InvalidTag, ValueError:
            return None

    def put(self, key: str, value: bytes) -> None:
        """Store `value`, unless the disk is full or the directory has been deleted."""
        nonce = secrets.token_bytes(NONCE_BYTES)
        with suppress(OSError):
            self._get_path(key).write_bytes(nonce + AESGCM(self.secret).encrypt(nonce, value, key.encode()))

    def _get_path(self, key: str) -> Path:
        return self.directory / hashlib.sha256(self.secret + key.encode()).hexdigest()
