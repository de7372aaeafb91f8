"""Packs mesh-tools and nats-server into one archive, with the manual and the licences of all that they contain.

Usage: scripts/dist.py MESH_TOOLS NATS_SERVER FOLDER. Prints the archive's path. `./dev dist` builds both first.
"""

import json
import platform
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"(?i)(licen[cs]e|unlicense|copying|copyright|notice|patents)")


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def licence_texts(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if path.is_file() and LICENCE_FILE.match(path.name))
    return "".join(f"\n--- {path.name}\n\n{path.read_text(errors='replace')}" for path in files)


def crates() -> Iterator[str]:
    """The notice of each crate of others that is linked into mesh-tools."""
    options = ["--locked", "--package", "mesh-tools", "--edges", "normal,no-proc-macro", "--prefix", "none"]
    linked = {tuple(line.split()[:2]) for line in output("cargo", "tree", *options).splitlines()}
    host = output("rustc", "--print", "host-tuple").strip()
    metadata = json.loads(output("cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host))

    for crate in metadata["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            about = f"{crate['name']} {crate['version']}\nLicence: {crate['license']}\nSource: {crate['repository']}\n"
            yield about + licence_texts(Path(crate["manifest_path"]).parent)


def go_modules(program: Path) -> Iterator[tuple[str, Path]]:
    """The name and the source folder of each module in a Go program, its own first."""
    built_from = re.findall(r"(?m)^\t(?:mod|dep)\t(\S+)\t(\S+)", output("go", "version", "-m", program))
    if not built_from:
        sys.exit(f"{program} does not say which modules it was built from; build it with `go install`")

    for module, version in built_from:
        downloaded = json.loads(output("go", "mod", "download", "-json", f"{module}@{version}"))
        yield f"{module} {version}", Path(downloaded["Dir"])


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    mesh_tools, nats_server, folder = (Path(argument).resolve() for argument in sys.argv[1:])

    version = output(mesh_tools, "--version").split()[-1]
    name = f"mesh-tools-{version}-linux-{platform.machine()}"
    (_, nats_source), *dependencies = go_modules(nats_server)

    files = {
        "mesh-tools": mesh_tools,
        "nats-server": nats_server,
        "README.md": ROOT / "README.md",
        "docs": ROOT / "docs",
        "LICENSE-APACHE": ROOT / "LICENSE-APACHE",
        "LICENSE-MIT": ROOT / "LICENSE-MIT",
        "licenses/nats-server.txt": nats_source / "LICENSE",
    }
    notices = {
        "licenses/mesh-tools-dependencies.txt": list(crates()),
        "licenses/nats-server-dependencies.txt": [f"{name}\n{licence_texts(source)}" for name, source in dependencies],
    }

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6, dereference=True) as archive:
        for member, source in files.items():
            archive.add(source, f"{name}/{member}", filter=owned_by_root)

        for member, parts in notices.items():
            text = "".join(f"{'=' * 80}\n{part}\n" for part in parts).encode()
            entry = owned_by_root(tarfile.TarInfo(f"{name}/{member}"))
            entry.size = len(text)
            entry.mtime = mesh_tools.stat().st_mtime
            archive.addfile(entry, BytesIO(text))
    print(path)


if __name__ == "__main__":
    main()
