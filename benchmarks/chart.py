"""Draws the README's chart: each engine's speed on each program, against the fastest peer."""

import math

COLOURS = {"NumPy": "#b8bec6", "JAX": "#7fa8d9", "PyTorch": "#e5b567", "Meshwright": "#1b7f5c"}
LEFT, TOP, WIDTH, BAR, GAP = 100, 58, 620, 9, 12


def text(x, y, words, anchor="start", size=12):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def bar(x, y, width, height, colour):
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(results, ours):
    """`results` has, for each program, the seconds that each engine takes."""
    speeds = {}
    for name, times in results.items():
        best = min(seconds for engine, seconds in times.items() if engine != ours)
        speeds[name] = {engine: best / seconds for engine, seconds in times.items()}
    engines = list(next(iter(speeds.values())))
    most = math.ceil(max(speed for row in speeds.values() for speed in row.values()))
    scale, pitch = WIDTH / most, BAR * len(engines) + GAP
    bottom = TOP + pitch * len(speeds)
    size = LEFT + WIDTH + 50, bottom + 26
    parts = [bar(0, 0, *size, "#fff"), text(LEFT, 20, "Speed against the fastest peer", size=15)]
    for at, engine in enumerate(engines):
        parts += [bar(LEFT + 100 * at, 32, 10, 10, COLOURS[engine])]
        parts += [text(LEFT + 100 * at + 15, 42, engine)]
    for tick in range(most + 1):
        parts += [
            bar(LEFT + tick * scale, TOP - 4, 1, bottom - TOP, "#555" if tick == 1 else "#ddd")
        ]
        parts += [text(LEFT + tick * scale, bottom + 12, f"{tick}x", "middle")]
    for row, (name, by_engine) in enumerate(speeds.items()):
        y = TOP + row * pitch
        parts.append(text(LEFT - 8, y + pitch // 2, name, "end"))
        for at, (engine, speed) in enumerate(by_engine.items()):
            parts.append(bar(LEFT, y + at * BAR, speed * scale, BAR - 1, COLOURS[engine]))
            if engine == ours:
                parts.append(text(LEFT + speed * scale + 5, y + (at + 1) * BAR, f"{speed:.1f}x"))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" fill="#222"'
    return "\n".join([f'{opening} viewBox="0 0 {size[0]} {size[1]}">', *parts, "</svg>", ""])
