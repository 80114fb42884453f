"""Tables as LaTeX fragments that pdflatex compiles with booktabs, graphicx and amsmath alone."""

import re
import unicodedata
from dataclasses import replace

from pipeline_lib.reporting.table import BLANK, Cell, Column, Table, TableRow

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH = {letter: f"\\{name}" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)} | {
    **{"ς": r"\varsigma", "$": r"\$", "<": "<", ">": ">", "|": "|", "±": r"\pm", "×": r"\times", "·": r"\cdot"},
    **{"†": r"\dagger", "‡": r"\ddagger", "≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "−": "-"},
    **{"→": r"\rightarrow", "←": r"\leftarrow", "∞": r"\infty", "°": r"^\circ", "§": r"\mathsection"},
}
_CHARACTERS = {
    **{character: f"\\ensuremath{{{{{command}}}}}" for character, command in _MATH.items()},
    **{character: f"\\{character}" for character in "#%&_{}"},
    # Braces keep these from being read as the options of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\`{}"},
    **{'"': r"\texttt{\char34}", "–": r"\textendash{}", "—": r"\textemdash{}"},
    **{"‘": "{}`{}", "’": "{}'{}", "“": "{}``", "”": "{}''"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}"},
    **{"Ł": r"\L{}", "ı": r"\i{}"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_LIGATURES = re.compile("(?<=-)(?=-)|(?<=')(?=')")


def escape(text: str) -> str:
    """Text that prints as itself. A character that pdflatex has no glyph for prints as its code point."""
    return "{}".join("".join(map(_character, piece)) for piece in _LIGATURES.split(unicodedata.normalize("NFC", text)))


def as_latex(table: Table, *, with_notes: bool = True) -> str:
    """No float and no numbered caption: those belong to the paper that inputs it."""
    table = table.trimmed()
    if not with_notes:  # a letter means nothing without its note, but a paper's caption can explain a dagger
        rows = [replace(row, marks=[mark for mark in row.marks if not mark.sign.isalpha()]) for row in table.rows]
        table = replace(table, rows=rows)
    alignment = "l" + "".join("l" if column.is_text else "c" for column in table.columns)
    titles = (table.corner, *(column.title for column in table.columns))
    lines = [*_group_headings(table), _line([escape(title) for title in titles])]
    for section, rows in table.sections:
        lines.append(r"\midrule")
        if section:
            lines.append(_line([rf"\multicolumn{{{len(alignment)}}}{{l}}{{\textit{{{escape(section)}}}}}"]))
        lines += [_row(table, row) for row in rows]
    notes = [_raised(mark.sign) + escape(mark.meaning) for mark in table.footnotes]
    notes += ["The best is in bold."] * any(cell.best for row in table.rows for cell in row.cells)
    return "\n".join(
        [
            r"% Written by cgcl. Needs \usepackage{booktabs,graphicx,amsmath}.",
            r"\noindent\begin{minipage}{\linewidth}\centering",
            r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}}\par\smallskip",
            *([r"\raggedright\scriptsize " + escape(table.caption), *notes] if with_notes else []),
            r"\end{minipage}",
            "",
        ]
    )


def _character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return character
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        script = _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0], "")
        return f"{script}{{{escape(plain)}}}"
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}\\allowbreak{{}}"


def _group_headings(table: Table) -> list[str]:
    headings, rules, start = [""], [], 2
    for group, width in table.groups:
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [_line(headings), "".join(rules)] if rules else []


def _row(table: Table, row: TableRow) -> str:
    cells = [_cell(table, column, cell) for column, cell in zip(table.columns, row.cells, strict=True)]
    return _line([escape(row.title) + _raised(row.signs), *cells])


def _cell(table: Table, column: Column, cell: Cell) -> str:
    text = escape(cell.text or BLANK)
    if not column.is_text and cell.text.startswith("-"):
        text = f"$-${cell.text[1:]}"
    if cell.best:
        text = rf"\textbf{{{text}}}"
    if cell.sd:
        text += rf"{{\scriptsize\,$\pm$\,{cell.sd}}}"
    if count := table.count(cell):
        text += rf" {{\scriptsize {count}}}"
    return text


def _raised(signs: str) -> str:
    return rf"\textsuperscript{{{escape(signs)}}}" if signs else ""


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
