"""Long text, cut for a reader with little room."""


def shortened(text: str, limit: int, advice: str = "") -> str:
    """Its two ends, and what is missing between them."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"{len(text) - 2 * half:,} of {len(text):,} characters are left out here. {advice}".strip()
    return f"{text[:half]}\n[{gap}]\n{text[-half:]}"
