"""Brings the README, and every other file outside docs/ that a page links to, into the MkDocs site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = {"README.md", *(f"docs/{file.src_uri}" for file in files.documentation_pages())}
    done = set()
    while pending:
        done.add(source := pending.pop())
        text, linked = _page(source)
        pending |= {path for path in linked - done if _place(path).endswith(".md") and (ROOT / path).is_file()}
        if stale := files.get_file_from_path(_place(source)):
            files.remove(stale)
        files.append(File.generated(config, _place(source), content=text))
    return files


def _place(path: str) -> str:
    """In the site, of a path in the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"repository/{path.removesuffix('.md')}.md"


def _page(source: str) -> tuple[str, set[str]]:
    """Its Markdown, and the paths that it links to."""
    text, linked = (ROOT / source).read_text(encoding="utf-8"), set()
    if not source.endswith(".md"):
        return f"# {source}\n\n````{Path(source).suffix[1:]}\n{text}````\n", set()

    def relink(link: re.Match[str]) -> str:
        linked.add(path := posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0])))
        return posixpath.relpath(_place(path), posixpath.dirname(_place(source)) or ".")

    return LINK.sub(relink, text), linked
