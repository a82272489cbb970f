"""MkDocs hooks that make the site like the repository on GitHub: the same relative links, and equations."""

import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)#]+)")
EQUATION = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)


def on_page_markdown(markdown, **_):
    """As MathML, which a browser shows with no script and no network."""
    return EQUATION.sub(lambda found: f"<div>{convert(found[1], display='block')}</div>", markdown)


def on_files(files, config):
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "datasets/README.md", *ROOT.glob("docs/*.md")]
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in LOCAL_LINK.findall(page.read_text(encoding="utf-8"))
    }
    # A link to a missing file adds nothing here, so the strict build reports it.
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted({*pages, *linked})
        if path.is_file()
    ]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files(theme + ours)
