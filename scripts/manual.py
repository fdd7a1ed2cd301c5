"""MkDocs hooks. Pages link to files anywhere in the repository, so each such file becomes a page of the site too."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
# A fenced block, which is left alone, or the path of a relative link.
LINK = re.compile(r"^```.*?^```|(?<=\]\()(?P<path>[\w./-]+)(?=[#)])", re.MULTILINE | re.DOTALL)


def page_for(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    if path == ROOT / "README.md":
        return "index.md"
    return f"repository/{path.relative_to(ROOT)}" + ("" if path.suffix == ".md" else ".md")


def markdown_of(path: Path) -> str:
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__")))
        return title + "".join(f"- [{name}]({path.name}/{name})\n" for name in names)
    return path.read_text() if path.suffix == ".md" else f"{title}```\n{path.read_text()}```\n"


def on_files(files, config):
    pending = [ROOT / "README.md", *DOCS.glob("*.md")]
    seen = set(pending)
    while pending:
        source = pending.pop()

        def relinked(link, source=source):
            target = (source.parent / (link["path"] or "")).resolve()
            if not link["path"] or not target.exists() or not target.is_relative_to(ROOT):
                return link[0]  # MkDocs reports a broken one
            if target not in seen and not target.is_relative_to(DOCS):
                seen.add(target)
                pending.append(target)
            return os.path.relpath(page_for(target), Path(page_for(source)).parent)

        if written := files.get_file_from_path(page_for(source)):
            files.remove(written)
        files.append(File.generated(config, page_for(source), content=LINK.sub(relinked, markdown_of(source))))
    return files
