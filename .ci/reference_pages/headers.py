"""Reads the public names of the C++ headers, from Doxygen's XML."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

SETTINGS = """
GENERATE_HTML = NO
GENERATE_XML = YES
XML_PROGRAMLISTING = NO
JAVADOC_AUTOBRIEF = NO
"""


@dataclass
class Name:
    """A declaration. Its kind is Doxygen's, such as "function", "struct" or "typedef"."""

    kind: str
    name: str
    type: str = ""  # A variable's, a function's result, what an alias stands for, or a base class.
    value: str = ""  # The initializer, or a parameter's default.
    comment: list[str] = field(default_factory=list)  # Blocks of Markdown.
    header: str = ""  # From include/lockstep.
    line: int = 0
    group: str = ""  # The text of the @name around it.
    template: list["Name"] = field(default_factory=list)
    members: list["Name"] = field(default_factory=list)  # Or parameters, or enumerators.


def code(node: Element | None) -> str:
    """C++ on one line, spaced as in the headers."""
    text = " ".join("".join(node.itertext()).split()) if node is not None else ""
    text = re.sub(r"(?<=[<(]) | (?=[>)])|lockstep::", "", text).replace(" <<", " << ")
    return re.sub(r" ([&*]+)(\w?)", lambda m: m[1] + (f" {m[2]}" if m[2] else ""), text)


def prose(node: Element) -> str:
    """A paragraph as Markdown, with a blank line around each list or formula."""

    def escaped(text: str | None) -> str:
        return re.sub(
            r"\*(?! )|(?<! )\*|<(?=[a-zA-Z])", r"\\\g<0>", (text or "").replace("\n", " ")
        )

    text = escaped(node.text)
    for child in node:
        inside = "".join(child.itertext())
        if child.tag == "computeroutput":
            text += f"`{inside}`"
        elif child.tag == "verbatim":
            lines = [line for line in inside.splitlines() if line.strip()]
            indent = min(len(line) - len(line.lstrip()) for line in lines)
            body = "\n".join(line[indent:].rstrip() for line in lines)
            text += f"\n\n```text\n{body}\n```\n\n"
        elif child.tag == "itemizedlist":
            text += "\n\n" + "".join(f"- {prose(item)}\n" for item in child.iter("para")) + "\n"
        elif child.tag == "ref":
            text += inside
        else:
            raise SystemExit(f"Doxygen finds a <{child.tag}> after '{text}'. Put it in backticks.")
        text += escaped(child.tail)
    return text.strip()


def comment_of(node: Element) -> list[str]:
    paragraphs = node.findall("briefdescription/para") + node.findall("detaileddescription/para")
    blocks = "\n\n".join(map(prose, paragraphs)).replace("```\n\n\n\n```text\n", "")
    return [block.strip() for block in blocks.split("\n\n") if block.strip()]


def parameter(node: Element) -> Name:
    type = code(node.find("type")).replace("(&)", "") + code(node.find("array"))
    return Name("parameter", code(node.find("declname")), type, code(node.find("defval")))


def declaration(node: Element, name: str) -> Name:
    location = node.find("location")
    assert location is not None
    return Name(
        kind=node.attrib["kind"],
        name=name,
        type=code(node.find("type")) or code(node.find("basecompoundref")),
        value=code(node.find("initializer")).removeprefix("=").strip(),
        comment=comment_of(node),
        header=location.attrib["file"].removeprefix("lockstep/"),
        line=int(location.attrib["line"]),
        template=list(map(parameter, node.findall("templateparamlist/param"))),
    )


def members_of(compound: Element, prefix: str) -> Iterator[Name]:
    for section in compound.findall("sectiondef"):
        for node in section.findall("memberdef"):
            kind, suffix = node.attrib["kind"], code(node.find("argsstring"))
            if node.attrib["prot"] != "public" or kind == "friend" or suffix.endswith("=delete"):
                continue
            member = declaration(node, prefix + code(node.find("name")))
            member.group = section.findtext("header", "")
            if kind == "variable":
                member.type += suffix  # An array's extent.
            if node.attrib["static"] == "yes":
                member.type = f"static {member.type}"
            member.members = list(map(parameter, node.findall("param"))) + [
                Name("enumerator", code(value.find("name")), comment=comment_of(value))
                for value in node.findall("enumvalue")
            ]
            yield member


def names_in(compound: Element) -> Iterator[Name]:
    kind, name = compound.attrib["kind"], code(compound.find("compoundname"))
    if kind == "namespace":
        yield from members_of(compound, "" if name == "lockstep" else f"{name}::")
    elif kind in ("class", "struct", "concept") and compound.get("prot", "public") == "public":
        found = declaration(compound, name)
        found.members = sorted(members_of(compound, ""), key=lambda member: member.line)
        yield found


def public_names(root: Path) -> list[Name]:
    """All that the `reference` target shows, in the order of the headers and of their lines."""
    settings = (root / "cmake/Doxyfile.in").read_text().replace("@PROJECT_SOURCE_DIR@", str(root))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["doxygen", "-"], input=settings + SETTINGS, text=True, cwd=folder, check=True
        )
        names = [
            name
            for path in sorted(Path(folder).glob("reference/xml/*lockstep*.xml"))
            for compound in ElementTree.parse(path).findall("compounddef")
            for name in names_in(compound)
        ]
    return sorted(names, key=lambda name: (name.header, name.line))
