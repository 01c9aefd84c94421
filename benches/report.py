"""Markdown tables, and the verdicts that stand in them."""


def head(title: str, *columns: str) -> None:
    print(f"\n{title}\n" if title else "")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


class Judge:
    """Compares outputs, and remembers whether any has differed. An empty one proves nothing."""

    all_equal = True

    def verdict(self, expected: list[bytes], *outputs: list[bytes]) -> str:
        equal = bool(expected) and all(lines == expected for lines in outputs)
        self.all_equal &= equal
        return "equal" if equal else "DIFFERS" if expected else "EMPTY"
