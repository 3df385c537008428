"""A whole LaTeX document, whose booktabs tables can be pasted into a paper."""

import re

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.reported import HEADING, reported_sheets
from ge2ae.leaderboard.sheets import LEGEND, SIGNATURE, Sheet, measured_sheets

ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        **{character: f"{{{character}}}" for character in "[]*-`!?"},  # No optional argument, and no ligature.
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)
#: pdfLaTeX has no glyphs beyond Latin. It shows such a character's code, and XeLaTeX the character itself.
PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \newcommand{\spellout}[1]{\DeclareUnicodeCharacter{#1}{\textlangle U+#1\textrangle}}
\else
  \usepackage{fontspec}
  \newcommand{\spellout}[1]{\IfFontExistsTF{Noto Serif CJK SC}{\setmainfont{Noto Serif CJK SC}}{}}
\fi
\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}"""
LAST_LATIN = "\u00ff"


def render(board: Board) -> str:
    parts = [_text(LEGEND), *map(_table, measured_sheets(board))]
    if board.reported:
        parts += [rf"\section*{{{HEADING}}}", *map(_table, reported_sheets())]
    body = "\n\n".join(parts)
    foreign = [rf"\spellout{{{ord(character):04X}}}" for character in sorted(set(body)) if character > LAST_LATIN]
    return "\n".join([f"% {SIGNATURE}", PREAMBLE, *foreign, r"\begin{document}", body, r"\end{document}", ""])


def _table(sheet: Sheet) -> str:
    """Not a float, since LaTeX holds only a few dozen of those."""
    lines = [[rf"\textbf{{{_text(c.text)}}}" if c.bold else _text(c.text) for c in line] for line in sheet.lines]
    header, *body = ["  " + " & ".join(line) + r" \\" for line in (map(_text, sheet.header), *lines)]
    tabular = [rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}", r"  \toprule", header, r"  \midrule", *body]
    notes = "".join(f"\n\nFor {_text(note)}" for note in sheet.notes)
    heading = rf"\subsection*{{{_text(sheet.title)}}}" + f"\n{_text(sheet.caption)}\n"
    return "\n".join([heading, r"\medskip\noindent\fitwidth{%", *tabular, r"  \bottomrule", r"\end{tabular}}"]) + notes


def _text(text: str) -> str:
    return re.sub(r"[\x00-\x20\x7f-\x9f]+", " ", text).strip().translate(ESCAPES)
