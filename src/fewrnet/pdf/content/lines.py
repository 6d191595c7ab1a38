"""Joins text runs into lines."""

import math
from dataclasses import dataclass

from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.geometry import Point, translate_matrix

MIN_SPACE_GAP_EM = 0.2
MAX_GAP_EM = 1.5
MAX_OVERLAP_EM = 1
MAX_BASELINE_SHIFT_EM = 0.3


@dataclass
class TextLine:
    """Consecutive text runs on one baseline. `start` and `end` are in display space."""

    runs: list[ContentElement]
    text: str
    start: Point
    end: Point

    @property
    def length(self) -> float:
        """The length of the baseline, in points."""
        return math.dist(self.start, self.end)


def group_lines(runs: list[ContentElement]) -> list[TextLine]:
    """Group text runs, given in painting order, into lines with normalized whitespace."""
    lines: list[TextLine] = []
    for run in runs:
        matrix = run.display_matrix
        start, end = (translate_matrix(run.line_offset + distance, 0, matrix)[4:] for distance in (0, run.advance))
        if lines and (em_scale := math.hypot(*matrix[:2]) * run.text_height):
            line = lines[-1]
            dx, dy = start[0] - line.end[0], start[1] - line.end[1]
            gap_em = (dx * matrix[0] + dy * matrix[1]) / em_scale
            shift_em = (dy * matrix[0] - dx * matrix[1]) / em_scale
            if -MAX_OVERLAP_EM < gap_em < MAX_GAP_EM and abs(shift_em) < MAX_BASELINE_SHIFT_EM:
                line.runs.append(run)
                line.text += " " * (gap_em > MIN_SPACE_GAP_EM) + run.text
                line.end = end
                continue
        lines.append(TextLine([run], run.text, start, end))
    for line in lines:
        line.text = " ".join(line.text.split())
    return lines
