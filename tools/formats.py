"""The text of a file, whatever its format."""

import codecs
import io
from importlib.util import find_spec

CONVERTED_SUFFIXES = (".pdf", ".docx", ".html", ".htm", ".xhtml")


class UnreadableError(Exception):
    """There is no text to be had. The message says why, in a few words."""


def can_convert() -> bool:
    return find_spec("markitdown") is not None


def text_of(data: bytes, suffix: str, charset: str | None = None) -> str:
    text = _convert(data, suffix) if suffix in CONVERTED_SUFFIXES else decode(data, charset)
    if not text.strip():
        raise UnreadableError("holds no text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, charset: str | None = None, *, html: bool = False) -> str:
    """By its byte-order mark, else `charset`, else as UTF-8, else as HTML declares, else as Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE):  # the library logs these empty files as failures
        return ""
    # A fixed order, since statistical detectors misread some valid UTF-8, and take a Western "£20" for "Ł20".
    encodings = [charset or "utf-8", "utf-8", *([] if html else ["cp1252", "latin-1"])]
    text = UnicodeDammit(data, is_html=html, user_encodings=encodings).unicode_markup or ""
    if "\0" in text:
        raise UnreadableError("not text, or in a format that is not supported")
    return text


def _convert(data: bytes, suffix: str) -> str:
    if not can_convert():
        raise UnreadableError("needs the `documents` extra")
    # The converters themselves, since MarkItDown's front end also follows URLs and opens archives.
    from markitdown import DocumentConverter, StreamInfo
    from markitdown.converters import DocxConverter, HtmlConverter, PdfConverter

    by_suffix: dict[str, type[DocumentConverter]] = {".pdf": PdfConverter, ".docx": DocxConverter}
    converter = by_suffix.get(suffix, HtmlConverter)
    if converter is HtmlConverter:
        data = decode(data, html=True).encode()
    # Link targets and Markdown escapes would break up the sentences that a report quotes.
    plain = {"strip": ["a", "img"], "escape_underscores": False, "escape_asterisks": False}
    try:
        return converter().convert(io.BytesIO(data), StreamInfo(extension=suffix), **plain).markdown
    except Exception as error:  # each parser has errors of its own for a damaged or locked file
        raise UnreadableError(f"could not be converted: {error!r:.100}") from error
