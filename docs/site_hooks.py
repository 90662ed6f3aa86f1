"""Brings the files that the manual links to outside docs/ into the site, so that no link leaves it.

The README becomes the front page, other Markdown becomes a page, and source code is shown as a listing.
Links are written once, as they work in the repository. One whose target is missing fails the strict build.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
IMAGES = {".gif", ".jpg", ".png", ".svg"}
# Code is matched too, and left alone, since ``rules[0](x)`` looks like a link.
CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?P<path>[^)\s#:]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Rewrite the links of every page, and add what they lead to."""
    origins = {"index.md": ROOT / "README.md"}
    pending = [(page, origins.get(page.src_uri, DOCS / page.src_uri)) for page in files.documentation_pages()]

    def include(path: Path) -> str:
        uri = site_path(path)
        if files.get_file_from_path(uri) is None:
            file = File.generated(config, uri, content=b"", inclusion=InclusionLevel.NOT_IN_NAV)
            files.append(file)
            if path.suffix in IMAGES:
                file.content_bytes = path.read_bytes()
            else:
                pending.append((file, path))
        return uri

    def relink(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = ((origin if origin.is_dir() else origin.parent) / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            return match[0]
        if (target / "README.md").exists():
            target /= "README.md"
        anchor = match["anchor"] if match["anchor"] and target.suffix == ".md" else ""
        return f"]({posixpath.relpath(include(target), posixpath.dirname(page.src_uri) or '.')}{anchor})"

    include(ROOT / "examples" / "README.md")
    while pending:
        page, origin = pending.pop()
        page.content_string = CODE_OR_LINK.sub(relink, markdown(origin))
    return files


def site_path(path: Path) -> str:
    """Where a file or folder of the repository is in the site."""
    if path == ROOT / "README.md":
        return "index.md"
    name = path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()
    if not path.is_relative_to(DOCS):
        name = "source/" + name.lstrip(".")
    return name if path.suffix in {".md", *IMAGES} else f"{name}.md"


def markdown(path: Path) -> str:
    """The page for a Markdown file, a folder or a source file."""
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    head = f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        return head + "".join(f"- [`{file.name}`]({file.name})\n" for file in sorted(path.glob("*.py")))
    fence, language = "`" * 8, path.suffix[1:] or "text"
    return f'{head}{fence}{language} linenums="1"\n{path.read_text(encoding="utf-8").rstrip()}\n{fence}\n'
