"""Hooks for MkDocs, and an extension for Griffe, which reads the docstrings for mkdocstrings.

The manual's links are written for the checkout, so that the pages also work as plain Markdown.
"""

import re
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the README as the home page, the other top-level pages, and the examples' listings."""
    for path in ROOT.glob("*.md"):
        name = "index.md" if path.name == "README.md" else path.name
        files.append(
            File.generated(config, name, content=path.read_text().replace("](docs/", "]("))
        )
    for path in ROOT.glob("examples/*.py"):
        listing = f"# {path.name}\n\n```python\n{path.read_text()}```\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=listing))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point the links to an example at its listing."""
    return re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)


class FunctionsBeforeModules(griffe.Extension):
    """Resolves an exported name such as `jacobi` to the function, as Python does.

    Griffe takes the module of the same name, and the function would be missing from the reference.
    """

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for module in (pkg, *pkg.modules.values()):
            for name in map(str, module.exports or ()):
                member = module[name]
                if member.is_alias and member.target_path.startswith("scipy."):
                    del module[name]  # SciPy's manual has it.
                elif member.is_alias and member.is_module and name in member.members:
                    module[name] = griffe.Alias(name, member.final_target[name])
