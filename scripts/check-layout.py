#!/usr/bin/env python3
"""Checks the rules of src/ that docs/architecture.md states. Tests are exempt."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]

SOURCE = Path(__file__).resolve().parent.parent / "src"
# A folder imports only those in later rows.
LAYERS = [
    ["bin"],
    ["tool"],
    ["doctor", "ffi", "fuzzing"],
    ["table"],
    ["api"],
    ["postoffice"],
    ["customer", "van", "zmq"],
    ["backend"],
    ["message"],
    ["transport"],
    ["gpu"],
    ["memory", "diag"],
    ["wire"],
    ["base"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}
TRANSPORT_SETUP = ("transport/", "van/bootstrap/", "van/fuzzing.rs", "doctor/")


def paths_in(tree: str) -> Iterator[Name]:
    """The paths of a `use` tree, such as `a::{b, c::d}`."""
    prefixes: list[Name] = [()]
    for path, mark in re.findall(r"([\w:* ]*)([{},]|$)", " ".join(tree.split())):
        name = prefixes[-1] + tuple(part for part in path.strip().split("::") if part)
        if mark == "{":
            prefixes.append(name)
        elif path.strip():
            yield name[:-1] if name[-1] == "self" else name
        if mark == "}":
            prefixes.pop()


class Module:
    """One file, without its comments and tests."""

    def __init__(self, path: Path) -> None:
        self.file = path.relative_to(SOURCE).as_posix()
        self.name: Name = tuple(re.sub(r"(/?(mod|lib|main))?\.rs$", "", self.file).split("/"))
        text = re.sub(r"//.*", "", path.read_text())
        self.test_modules = re.findall(r"#\[cfg\((?:all\()?test.*\n(?:#.*\n)*(?:pub\S* )?mod (\w+);", text)
        self.text = re.split(r"#\[cfg\((?:all\()?test.*\n(?:pub\S* )?mod \w+ \{", text)[0]
        self.children = re.findall(r"^(?:pub\S* )?mod (\w+);", self.text, re.M)
        self.exports: dict[str, Name] = {}
        self.imports: list[Name] = []
        uses = re.compile(r"^ *(pub\S* )?use ([^;]*);", re.M)
        for is_export, tree in uses.findall(self.text):
            for name in paths_in(tree):
                original, _, alias = name[-1].partition(" as ")
                target = self.absolute((*name[:-1], original))
                self.exports[alias or original] = target
                if not is_export:
                    self.imports.append(target)
        for inline in re.findall(r"\b\w+(?:::\w+)+", uses.sub("", self.text)):
            self.imports.append(self.absolute(tuple(inline.split("::"))))

    def absolute(self, name: Name) -> Name:
        """The path from the crate's root, or an empty one for another crate's."""
        if name[0] == "crate":
            return name[1:]
        if name[0] == "super":
            return self.name[: -name.count("super")] + name[name.count("super") :]
        if name[0] == "self":
            return self.name + name[1:]
        return self.name + name if name[0] in self.children else ()


def definer_of(name: Name, modules: dict[Name, Module]) -> Module | None:
    """The file that defines an item, however often it is re-exported."""
    for length in range(len(name), 0, -1):
        if module := modules.get(name[:length]):
            if length < len(name) and name[length] in module.exports:
                return definer_of(module.exports[name[length]] + name[length + 1 :], modules)
            return module
    return None


def cycles(edges: dict[str, set[str]]) -> set[frozenset[str]]:
    """The groups of files that reach each other."""
    reached = {}
    for start in edges:
        seen, pending = set[str](), list(edges[start])
        while pending:
            if (file := pending.pop()) not in seen:
                seen.add(file)
                pending += edges[file]
        reached[start] = seen
    return {frozenset(b for b in reached[a] if a in reached[b]) for a in edges if a in reached[a]}


def import_faults(modules: dict[Name, Module]) -> Iterator[str]:
    edges: dict[str, set[str]] = {module.file: set() for module in modules.values()}
    for module in modules.values():
        for name in module.imports:
            other = definer_of(name, modules)
            if other is None or other is module:
                continue
            edges[module.file].add(other.file)
            own, its = module.name[0], other.name[0]
            if own != its and DEPTH[own] >= DEPTH[its]:
                yield f"{module.file} imports {other.file}, which is not in a lower layer"
            if own == "table" != its:
                yield f"{module.file} imports {other.file}, and may use only what the crate's root exports"
            is_transport = name[0] == "transport" and len(name) > 1 and name[:2] in modules
            if is_transport and not module.file.startswith(TRANSPORT_SETUP):
                yield f"{module.file} names transport::{name[1]}, and sets up no link"
        if module.name[0] != "gpu" and re.search(r"\b(cudarc|cuda)::", module.text):
            yield f"{module.file} imports CUDA, and is not in gpu/"
    for cycle in cycles(edges):
        within = (f"{file} -> {', '.join(sorted(edges[file] & cycle))}" for file in sorted(cycle))
        yield "these files import each other:\n    " + "\n    ".join(within)


def impl_faults(modules: dict[Name, Module]) -> Iterator[str]:
    files = defaultdict(set)
    for module in modules.values():
        for kind in re.findall(r"^impl(?:<.*?>)? (?![^{]*\bfor )(\w+)[^{]*\{", module.text, re.M):
            if not re.search(rf"\b(struct|enum) {kind}\b", module.text):
                files[kind].add(module.file)
    for kind, others in files.items():
        yield f"{kind} has impl blocks outside its own file: {', '.join(sorted(others))}"


def main() -> int:
    found = [Module(path) for path in SOURCE.rglob("*.rs") if path.name != "lib.rs"]
    tests = [(*module.name, child) for module in found for child in module.test_modules]
    modules = {one.name: one for one in found if not any(one.name[: len(test)] == test for test in tests)}
    faults = sorted({*import_faults(modules), *impl_faults(modules)})
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
