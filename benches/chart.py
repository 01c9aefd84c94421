"""A bar chart of CPU times as SVG. It has no background, and colours that suit light and dark."""

COLOURS = {"rete": "#e8590c", "Drools": "#4c8dd6", "Flink": "#9775d8", "CLIPS": "#939ba5"}
INK = "#768390"
# In pixels: the whole width, where bars start, the longest bar, and the heights.
WIDTH, LEFT, LONGEST = 740, 124, 440
TOP, BAR, PITCH, GAP = 58, 11, 15, 13


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{words}</text>'


def bars(workload: str, seconds: dict[str, float], top: int) -> list[str]:
    shapes = [text(LEFT - 12, top + len(seconds) * PITCH / 2 + 2, workload,
                   'text-anchor="end" font-size="13" font-weight="600"')]
    for number, engine in enumerate(it for it in COLOURS if it in seconds):
        y, length = top + number * PITCH, LONGEST * seconds[engine] / max(seconds.values())
        label, style = f"{engine} {seconds[engine]:.2f} s", ""
        if engine == "rete":
            style = f'fill="{COLOURS[engine]}" font-weight="600"'
        else:
            label += f" ({seconds[engine] / seconds['rete']:.1f}×)"
        shapes += [f'<rect x="{LEFT}" y="{y}" width="{max(length, 1):.1f}" height="{BAR}" rx="1.5" '
                   f'fill="{COLOURS[engine]}"/>',
                   text(LEFT + length + 7, y + BAR - 1, label, style)]
    return shapes


def draw(workloads: dict[str, dict[str, float]]) -> str:
    """From the seconds of each engine on each workload."""
    title = "CPU time on one thread"
    shapes = [f"<title>{title}</title>", text(LEFT, 20, title, 'font-size="16" font-weight="600"'),
              text(LEFT, 39, "Shorter is faster. The JVMs are warm. Each row has its own scale.")]
    top = TOP
    for workload, seconds in workloads.items():
        shapes += bars(workload, seconds, top)
        top += len(seconds) * PITCH + GAP
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{top}" '
        f'viewBox="0 0 {WIDTH} {top}" fill="{INK}" font-size="12" '
        'font-family="Helvetica, Arial, sans-serif">', *shapes, "</svg>\n"])
