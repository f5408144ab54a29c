"""Escaping of text as LaTeX source that pdflatex compiles without any package."""

import re
import unicodedata

SUPPORTED_CHARACTER = re.compile(
    "[ -~\u00a1-\u0148\u014a-\u017e\u0386-\u038f\u0391-\u03ce\u2010\u2012-\u2034‹›€℃ℓ™←-↙∂∆∇∑−√∝∞∫∼≈≠≡≤≥⟨⟩]"
)
"""Latin, Greek and common symbols. pylatexenc's commands for most others, such as Cyrillic, need packages."""
T1_CHARACTERS = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų‚„‹›"
"""The supported characters that LaTeX's default font encoding lacks."""


def escape_latex(text: str) -> str:
    """Return `text` on one line, with special characters escaped and unsupported ones shown as code points."""
    single_line = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub(r"[^A-Za-z0-9 .,:;()=+-]", lambda match: _encode_character(match[0]), single_line)


def _encode_character(character: str) -> str:
    """Return the LaTeX source of one `character`."""
    from pylatexenc.latexencode import unicode_to_latex

    if not SUPPORTED_CHARACTER.match(character):
        return rf"\ensuremath{{\langle}}\texttt{{U+{ord(character):04X}}}\ensuremath{{\rangle}}"
    if character == "|":
        return r"\textbar{}"
    source = unicode_to_latex(character, unknown_char_policy="unihex", unknown_char_warning=False)
    return rf"{{\fontencoding{{T1}}\selectfont{source}}}" if character in T1_CHARACTERS else source
