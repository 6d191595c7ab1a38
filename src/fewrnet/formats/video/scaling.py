"""Scaling of the frames of a stream whose frame size changes, because an encoder takes only one size."""

import av.filter
from av.video.frame import VideoFrame


class FrameScaler:
    """Fits frames into `size` (width, height), with black bars where the aspect ratio differs."""

    def __init__(self, width: int, height: int) -> None:
        self.size = width, height
        self._input_size = 0, 0
        self._graph = av.filter.Graph()

    def enlarge_frame(self, frame: VideoFrame) -> VideoFrame:
        """Return a frame of `size` with the image, the timestamp and the side data of `frame`."""
        if (frame.width, frame.height) != self._input_size:
            self._input_size, self._graph = (frame.width, frame.height), av.filter.Graph()
            graph, size = self._graph, "{}:{}".format(*self.size)
            graph.link_nodes(
                graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=frame.time_base),
                graph.add("scale", f"{size}:force_original_aspect_ratio=decrease:flags=lanczos"),
                graph.add("pad", f"{size}:-1:-1"),
                graph.add("buffersink"),
            ).configure()
        self._graph.vpush(frame)
        return self._graph.vpull()
