"""Telling a spreadsheet's row of totals or averages from a position."""

import re
from collections.abc import Callable

import numpy as np

SUMMARY_LABEL = re.compile(
    r"((grand|sub|column|overall) ?)?"
    r"(totals?|totale[sn]?|totaux|totaal|totalt|sums?|summe|somme|somma|suma|summa|soma|som|σ|∑"
    r"|gesamt(summe|ergebnis)?|insgesamt|ergebnis|razem|celkem|toplam|yhteensä|összesen|итого"
    r"|всего|сумма|合计|总计|合計|總計|합계|mean|average|avg|median|mittel(wert)?|durchschnitt"
    r"|moyenne|promedio|média|gemiddelde?|średnia|среднее|平均值?|평균|minimum|maximum"
    r"|sd|st(d|andard)? ?dev(iation)?|std|variance|count|counta|anzahl|aantal|recuento)"
    r"( (of|all|général|general|geral|\w*(mic|node|row|position|recording)\w*))*"
)
# These are also names, so a row of them counts only if its values bear them out.
EXTREMES: dict[Callable[..., np.ndarray], re.Pattern[str]] = {
    np.max: re.compile(r"m[aá]x(imo|imal)?|highest|largest"),
    np.min: re.compile(r"m[ií]n(imo|imal)?|lowest|smallest"),
    np.ptp: re.compile(r"range|span|extent"),
}
ROUNDING = 0.0051  # metres, for cells shown to the centimetre
MIN_TERMS = 3  # fewer add up by design, as the corners of a rectangle do
MIN_NAMED_TERMS = 8


def _words(cell: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|∑", cell.casefold()))


def is_summary_label(cell: str) -> bool:
    return bool(SUMMARY_LABEL.fullmatch(_words(cell)))


def labelled_extreme(positions: np.ndarray, rows: list[list[str]]) -> tuple[int, str] | None:
    """The first of [row, axis] that is what its cell, such as "Max", says of the other rows."""
    labelled = [
        (place, cell, extreme)
        for place, cells in enumerate(rows)
        for cell in cells
        for extreme, label in EXTREMES.items()
        if label.fullmatch(_words(cell))
    ]
    others = np.delete(positions, [place for place, _, _ in labelled], axis=0)
    for place, cell, extreme in labelled if len(others) > 1 else []:
        if np.abs(positions[place] - extreme(others, axis=0)).max() <= ROUNDING:
            return place, cell
    return None


def summary_of_the_rest(positions: np.ndarray, named: list[bool]) -> str | None:
    """Whether the last of [row, axis] is the "sum", "mean" or such of the others, by no design."""
    others, last = positions[:-1], positions[-1]
    if len(others) < MIN_TERMS:
        return None
    tolerance = min(ROUNDING, 0.01 * np.ptp(others, axis=0).max())
    lacks_its_name = all(named[:-1]) and not named[-1]
    if np.abs(last - others.sum(0)).max() <= tolerance:
        terms = np.count_nonzero(others, axis=0)
        telling = terms[(terms >= MIN_TERMS) & (np.abs(last) > np.abs(others).max(0))].sum()
        on_one_axis = np.count_nonzero(terms) == 1
        least = MIN_NAMED_TERMS if named[-1] else MIN_TERMS
        if lacks_its_name or (telling >= least and not on_one_axis):
            return "sum"
    is_mean = np.abs(last - others.mean(0)).max() <= tolerance
    if is_mean and not named[-1] and (lacks_its_name or not _is_centre(last, others, tolerance)):
        return "mean"
    kinds = {"maximum": others.max(0), "minimum": others.min(0), "count": len(others)}
    for kind, summary in kinds.items():
        if lacks_its_name and np.abs(last - summary).max() <= tolerance:
            return kind
    return None


def _is_centre(point: np.ndarray, others: np.ndarray, tolerance: float) -> bool:
    """In a ring, grid or line, each microphone is as far from the centre as some other one."""
    radii = np.sort(np.linalg.norm(others - point, axis=1))
    gaps = np.diff(radii, prepend=-np.inf, append=np.inf)
    return bool((np.minimum(gaps[:-1], gaps[1:]) <= 4 * tolerance).all())
