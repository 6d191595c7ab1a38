"""Translation of codec and parser exceptions into fewrnet's error classes."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from PIL.Image import DecompressionBombError

from fewrnet.errors import DamagedError, FewrnetError, LimitError

logger = logging.getLogger(__name__)

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # It logs each irregularity that libpng tolerates.

WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# Libraries put the repr of their file object in messages, for example `<_io.BufferedReader name='a.png'>`.
OBJECT_REPR_PATTERN = re.compile(r"<[\w.]+ (?:name=|object at |at 0x)[^>]*>")


@contextmanager
def translate_codec_errors() -> Iterator[None]:
    """Report an exception from a codec or parser as a defect of the input.

    Codecs signal invalid data with exceptions of any type. Wrap only the code that reads the input's bytes, so that
    a bug elsewhere stays an internal error. `FewrnetError` and write failures, such as a full disk, pass through.

    Raises:
        LimitError: The decoded data exceeds a size limit or the available memory.
        DamagedError: The wrapped code raised any other exception.
    """
    try:
        yield
    except FewrnetError:
        raise
    except DecompressionBombError as error:
        raise LimitError(str(error)) from error
    except MemoryError as error:
        raise LimitError("there is not enough memory to decode the file") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in WRITE_ERRNOS:
            raise
        logger.debug("A codec or parser rejected the input", exc_info=True)
        detail = OBJECT_REPR_PATTERN.sub("input", str(error)) or type(error).__name__
        raise DamagedError(f"the file is truncated or corrupt ({detail})") from error
