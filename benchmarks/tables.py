"""Prints results as Markdown tables."""


def format_result(result):
    if isinstance(result, list):
        number, unit = result
    else:
        unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("us", 0)) if result >= pair[1])
        number = result / (size or 1e-6)
    return f"{number:,.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"


def format_ratio(result, peer_result):
    """The ratio exceeds 1 if cronwatch is better than the peer."""
    ratio = peer_result / result if isinstance(result, float) else peer_result[0] / result[0]
    is_rate = isinstance(result, list) and result[1] == "/s"
    return format_result([1 / ratio if is_rate else ratio, ""]).strip() + "x"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
