"""This module draws the README's bar chart, as an SVG that is legible on light and dark pages."""

from html import escape

WIDTH, LABELS, BARS, ROW = 660, 150, 400, 32


def bar_chart(title: str, rates: dict[str, float], highlighted: set[str]) -> str:
    """Draw a bar for each rate, in the order given."""
    marks = [f'<text x="0" y="16" font-weight="bold">{escape(title)}</text>']
    for row, (name, rate) in enumerate(rates.items()):
        top, length = 30 + row * ROW, BARS * rate / max(rates.values())
        colour = "#2f81f7" if name in highlighted else "#8b949e"
        marks += [
            f'<text x="{LABELS - 10}" y="{top + 16}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length:.1f}" height="22" rx="2" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8:.1f}" y="{top + 16}">{rate:.1f} MB/s</text>',
        ]
    size = f'width="{WIDTH}" height="{30 + ROW * len(rates)}"'
    style = 'font-family="sans-serif" font-size="14" fill="#768390"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *marks, "</svg>\n"])
