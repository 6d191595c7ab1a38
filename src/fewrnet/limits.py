"""The limits on input. docs/errors.md lists them for users."""

from fewrnet.errors import DamagedError, LimitError

MAX_PIXELS = 200_000_000  # For one page. A0 at 300 dpi has 139 million.
MAX_CONTENT_BYTES = 256_000_000  # For one PDF content stream, decoded.
MAX_OPERATORS = 5_000_000  # For one PDF page, with each form counted as often as it is painted.
MAX_FORM_DEPTH = 40
MAX_PAGE_POINTS = 1_000_000  # Along one side; about 350 meters.
MAX_PACKAGE_ENTRIES = 50_000  # In the ZIP archive of an office file.
MAX_PACKAGE_BYTES = 4_000_000_000  # For all entries of an office file, expanded.
MAX_PART_BYTES = 256_000_000  # For one XML part or image that is read from an office file, expanded.
PROGRESS_TIMEOUT_SECONDS = 300  # In a worker process, the longest that one page or frame may take.


def check_image_size(width: int, height: int) -> None:
    """Raise DamagedError if the size in pixels is not positive, or LimitError if it exceeds MAX_PIXELS."""
    if width < 1 or height < 1:
        raise DamagedError(f"the image size must be at least 1 x 1 pixels, got {width} x {height}")
    if width * height > MAX_PIXELS:
        raise LimitError(f"{width} x {height} pixels exceeds the limit of {MAX_PIXELS // 10**6} megapixels for a page")
