"""What pictures and reports both say."""

UNFAMILIAR = "Unfamiliar: perhaps none of these classes"


def percent(probability: float) -> str:
    """Never rounded to a certainty."""
    if 0.001 <= probability <= 0.999:
        return f"{probability:.1%}"
    return "<0.1%" if probability < 0.5 else ">99.9%"
