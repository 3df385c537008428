"""Brings the README and every other linked file outside docs/ into the MkDocs site, and makes it searchable offline."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
#: The target of a relative Markdown link, without its anchor.
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replace each page by one whose links work in the site, and add the files that it links to."""
    pending = {"README.md", *(f"docs/{file.src_uri}" for file in files.documentation_pages())}
    done = set()
    while pending:
        source = pending.pop()
        done.add(source)
        text, linked = _site_page(source)
        pending |= {path for path in linked - done if _site_path(path).endswith(".md") and (ROOT / path).is_file()}
        original = files.get_file_from_path(_site_path(source))
        if original:
            files.remove(original)
        files.append(File.generated(config, _site_path(source), content=text))
    return files


def on_post_build(config: MkDocsConfig) -> None:
    """Write the search index as a script too, which `docs/search/main.js` can load without a server."""
    index = Path(config.site_dir) / "search/search_index.json"
    index.with_suffix(".js").write_text(f"const searchIndex = {index.read_text(encoding='utf-8')};", encoding="utf-8")


def _site_path(path: str) -> str:
    """Return where a file of the repository lies in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"repository/{path.removesuffix('.md')}.md"


def _site_page(source: str) -> tuple[str, set[str]]:
    """Return a file as Markdown for the site, and the paths in the repository that it links to."""
    text = (ROOT / source).read_text(encoding="utf-8")
    if not source.endswith(".md"):
        return f"# {source}\n\n````{Path(source).suffix[1:]}\n{text}````\n", set()
    linked = set()

    def relink(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        linked.add(path)
        return posixpath.relpath(_site_path(path), posixpath.dirname(_site_path(source)) or ".")

    return LINK.sub(relink, text), linked
