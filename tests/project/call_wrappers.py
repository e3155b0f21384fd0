"""Writes, for each procedure that the headers declare, a C wrapper that records its first call, and the linker's
options that send a test program's calls through those wrappers. coverage_test.py reads the record.

    call_wrappers.py INCLUDE_FOLDER WRAPPERS.c OPTIONS
"""

import re
import sys
from pathlib import Path

OPENING = """#include <mpi.h>
#include <mpi-ext.h>
void record_call(const char* name, _Atomic int* recorded);
"""
WRAPPER = """
__typeof__({name}) __real_{name};
{result}__wrap_{name}({parameters}) {{
  static _Atomic int recorded;
  record_call("{name}\\n", &recorded);
  return __real_{name}({arguments});
}}
"""


def main(include: Path, wrappers: Path, options: Path) -> None:
    headers = "".join((include / name).read_text() for name in ("mpi.h", "mpi-ext.h"))
    procedures = re.findall(r"^(?!typedef)(\w[\w ]* \*?)(MPIX?_\w+) ?\(([^;]*)\);", headers, re.M)
    text = OPENING
    for result, name, parameters in procedures:
        names = re.findall(r"(\w+)(?:\[\w*\])*(?:,|$)", parameters) if parameters != "void" else []
        text += WRAPPER.format(result=result, name=name, parameters=parameters, arguments=", ".join(names))
    wrappers.write_text(text)
    options.write_text("".join(f"--wrap={name}\n" for _, name, _ in procedures))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
