#!/usr/bin/env python3
"""Hold the libraries' public API to the lists in api/. Run `cargo doc --workspace --no-deps` first.

It reads rustdoc's pages, since only they show what one crate re-exports from another. `--update` writes the lists.
"""

import difflib
import html
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CRATES = ["posse", "posse_extender", "posse_http", "posse_kube", "posse_serve", "posse_sim", "posse_yunikorn"]
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<section id="(impl|method|associated)[^>]*>(.*?)</section>',
                         re.DOTALL)
HEADER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)
# These follow from the rest, or from the compiler's version.
IMPLIED = re.compile(r"impl(<.*?>)? !?(Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) ")


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup, flags=re.DOTALL)
    # rustdoc leaves some angle brackets of generics as they are, so only real tags go.
    markup = re.sub(r"</?(a|code|details|span|wbr)\b[^>]*>", "", re.sub(r"</?div\b[^>]*>", " ", markup))
    return " ".join(html.unescape(markup).replace("ⓘ", "").split())


def lines_of(page: str) -> list[str]:
    own = re.split(r'<h2 id="(?:blanket-implementations|implementors)"', page)[0]
    own = re.sub(r'<h2 id="deref-methods.*?(?=<h2 id="trait-implementations")', "", own, flags=re.DOTALL)
    lines, implemented = [], ""
    for declaration, kind, section in DECLARATION.findall(own.partition('<h2 id="aliased-type"')[0]):
        line = text(declaration or "".join(HEADER.findall(section)))
        if kind == "impl":
            implemented = line if " for " in line and not IMPLIED.match(line) else ""
            lines += [implemented] if implemented else []
        elif not implemented:
            lines.append(line)
        elif kind == "associated":
            lines.append(f"{implemented} {{ {line} }}")
    return lines


def listing(crate: str) -> list[str]:
    folder = ROOT / "target/doc" / crate
    items = re.findall(r'<li><a href="([^"]+)">([^<]+)</a></li>', (folder / "all.html").read_text(encoding="utf-8"))
    pages = {name: (folder / page).read_text(encoding="utf-8") for page, name in items if not page.startswith("#")}
    return sorted({f"{name}: {line}\n" for name, page in pages.items() for line in lines_of(page)})


def main() -> int:
    changes: list[str] = []
    for crate in CRATES:
        stored, found = ROOT / "api" / f"{crate}.txt", listing(crate)
        if "--update" in sys.argv:
            stored.write_text("".join(found), encoding="utf-8")
        changes += difflib.unified_diff(stored.read_text(encoding="utf-8").splitlines(True), found, stored.name, "now", n=0)
    if changes:
        print("".join(changes), "A line that goes may break a program. If none does, run: .ci/api.py --update", sep="\n")
    return bool(changes)


if __name__ == "__main__":
    sys.exit(main())
