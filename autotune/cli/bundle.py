from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.cli.options import Db, Json, RunOptions, expand_options
from autotune.cli.output import print_json


@expand_options
def bundle(
    options: RunOptions,
    more: Annotated[
        list[str] | None, Argument(metavar="[FILE[:FUNC]]...", help="Further kernels.")
    ] = None,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER")] = Path("bundle"),
    db: Db = None,
    arch: Annotated[
        list[str] | None, Option(metavar="NAME", help="A GPU to build for; may be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a folder with which kernels run at any size, with no compiler and no database."""
    from autotune.kernels.bundles.writing import bundle as write

    kernels = [replace(options, kernel=name).load() for name in (options.kernel, *(more or ()))]
    folder = write(output, kernels, db=db, arch=arch or (), **options.keywords)
    if json:
        print_json({"bundle": str(folder), "kernels": [kernel.__name__ for kernel, _ in kernels]})
    else:
        print(f"Wrote {output}. Set AUTOTUNE_BUNDLE to it.")
