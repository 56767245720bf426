#!/usr/bin/env python3
"""Draws the README's chart from the first model in docs/performance.md's table of peers.

tools/chart.py > docs/speed.svg
"""

import re
import sys
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
TESTS = {
    "p2048": "prompt of 2,048 tokens",
    "d0": "decode",
    "d4096": "decode after 4,096 tokens",
    "d16384": "decode after 16,384 tokens",
}
# Middle tones on no background, so that one picture serves light and dark pages.
ENGINES = {"dunlin": "#e0701a", "llama.cpp": "#4a86c8", "ONNX Runtime": "#8b949e"}
INK = "#747d87"
WIDTH, LABELS, LONGEST, BAR, ROW, GAP, TOP = 760, 190, 440, 13, 16, 13, 58  # pixels

Rates = dict[str, int]  # tokens/s by engine


def read_table(page: str) -> tuple[str, dict[str, Rates]]:
    """The first model, and its rates by test. A row with no model continues the one above."""
    tables = (
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for table in re.findall(r"(?m)(?:^\|.*\n)+", page)
    )
    header, _, *lines = next(table for table in tables if {"model", "test", *ENGINES} <= set(table[0]))
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    rates = {}
    for row in rows:
        if row["model"] not in ("", rows[0]["model"]):
            break
        rates[row["test"]] = {engine: int(row[engine].replace(",", "")) for engine in ENGINES if row[engine]}
    return rows[0]["model"], rates


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, engine: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" rx="2" fill="{ENGINES[engine]}"/>'


def draw_test(y: int, label: str, rates: Rates) -> list[str]:
    """Its bars start at zero, and the longest fills the width."""
    shapes = [text(LABELS - 12, y + (len(rates) - 1) * ROW / 2 + 11, label, ' text-anchor="end"')]
    for i, (engine, rate) in enumerate(rates.items()):
        width, words, style = LONGEST * rate / max(rates.values()), f"{rate:,}", ""
        if engine == "dunlin":
            words += f" ({rate / max(other for name, other in rates.items() if name != engine):.1f}×)"
            style = f' fill="{ENGINES[engine]}" font-weight="bold"'
        shapes += [bar(LABELS, y + i * ROW, width, engine), text(LABELS + width + 6, y + i * ROW + 11, words, style)]
    return shapes


def draw(page: str) -> str:
    model, rates = read_table(page)
    (card,) = re.findall(r"NVIDIA H\d+", page)[:1]
    title = f"Tokens/s on an {card}, with the shapes of {model}"
    shapes = [f"<title>{escape(title)}</title>", text(LABELS, 16, title, ' font-weight="bold" font-size="14"')]
    for i, (engine, name) in enumerate(zip(ENGINES, ("", " (Vulkan)", " (WebGPU)"), strict=True)):
        x = LABELS + (0, 85, 240)[i]
        shapes += [bar(x, 28, BAR, engine), text(x + BAR + 6, 39, engine + name)]
    y = TOP
    for test, label in TESTS.items():
        shapes += draw_test(y, label, rates[test])
        y += len(rates[test]) * ROW + GAP
    size = f'width="{WIDTH}" height="{y - GAP + 2}" viewBox="0 0 {WIDTH} {y - GAP + 2}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    sys.stdout.buffer.write(draw(PAGE.read_text(encoding="utf-8")).encode())
