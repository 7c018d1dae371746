"""A comparison's radar chart, as a picture that stands alone."""

import math
from collections.abc import Sequence
from html import escape

from monitor.evaluation.comparison import Comparison

_WIDTH, _HEIGHT, _RADIUS = 760, 460, 165
_STYLES = ('stroke="#0072b2" fill="#0072b2"', 'stroke="#d55e00" fill="#d55e00" stroke-dasharray="6 3"')
_LONGEST_LABEL = 28


def radar_svg(comparison: Comparison) -> str:
    axes = comparison.radar
    angles = [math.tau * number / len(axes) for number in range(len(axes))]
    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    for share in (0.25, 0.5, 0.75, 1):
        parts.append(f'<circle cx="{_WIDTH / 2}" cy="{_HEIGHT / 2}" r="{_RADIUS * share}" fill="none" stroke="#ddd"/>')
    for angle, (name, *_) in zip(angles, axes, strict=True):
        parts.append(f'<polyline points="{_points([0, angle], [0, 1])}" stroke="#ddd"/>')
        x, y = _place(angle, 1.1)
        anchor = "middle" if abs(math.sin(angle)) < 0.1 else "start" if math.sin(angle) > 0 else "end"
        parts.append(f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}">{_label(name)}</text>')
    for side, (name, style) in enumerate(zip((comparison.a, comparison.b), _STYLES, strict=True)):
        points = _points(angles, [values[side] for _, *values in axes])
        parts.append(f'<polygon points="{points}" {style} fill-opacity="0.15" stroke-width="2"/>')
        parts.append(f'<path d="M16 {20 + 20 * side}h24" {style} stroke-width="2"/>')
        parts.append(f'<text x="48" y="{24 + 20 * side}">{_label(name)}</text>')
    parts.append(f'<text x="16" y="{_HEIGHT - 12}" fill="#666">Outward is better.</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" font-size="13" '
        f'font-family="sans-serif"><title>{_text(comparison.headline)}</title>{"".join(parts)}</svg>\n'
    )


def _place(angle: float, share: float) -> tuple[float, float]:
    return _WIDTH / 2 + _RADIUS * share * math.sin(angle), _HEIGHT / 2 - _RADIUS * share * math.cos(angle)


def _points(angles: Sequence[float], shares: Sequence[float]) -> str:
    return " ".join("{:.1f},{:.1f}".format(*_place(*point)) for point in zip(angles, shares, strict=True))


def _label(name: str) -> str:
    return _text(name if len(name) <= _LONGEST_LABEL else f"…{name[-_LONGEST_LABEL:]}")


def _text(text: str) -> str:
    return escape("".join(filter(str.isprintable, text)))  # XML holds no control characters
