"""A program or script that was written against a release keeps working."""

import re
import subprocess

import interface
from commands import BUILD, HAS_GFORTRAN, CommandTest, environment


def released(kind: str) -> list[tuple[str, str]]:
    return [(heading.split()[1], word) for heading, words in interface.released().items()
            if heading.startswith(kind + " ") for word in sorted(words)]


class Released(CommandTest):
    def test_no_name_is_gone(self) -> None:
        current = interface.current()
        names = {heading: words for heading, words in interface.released().items()
                 if not heading.startswith(("values ", "flags "))}
        if not HAS_GFORTRAN:  # Each compiler has its own names for what a module holds.
            names = {heading: {word for word in words if "_MOD_" not in word} for heading, words in names.items()}
        self.assertGreater(len(names["symbols libmpi_abi.so.1"]), 2 * 662)
        self.assertEqual({heading: sorted(words - current[heading]) for heading, words in names.items()
                          if words - current[heading]}, {})

    def accepts_value(self, variable: str, value: str) -> bool:
        return subprocess.run([BUILD / "bin/verbena-info"], capture_output=True,
                              env=environment(**{variable: value})).returncode == 0

    def test_settings_take_their_values(self) -> None:
        self.assertFalse(self.accepts_value("VERBENA_COLL_BCAST", "no_such_value"))
        self.assertGreater(len(released("values")), 100)
        self.assertEqual([pair for pair in released("values") if not self.accepts_value(*pair)], [])

    def knows_flag(self, command: str, flag: str) -> bool:
        # A wrapper gives the compiler what it does not know, and this compiler then complains like the others.
        compiler = "awk BEGIN{for(i=1;i<ARGC;i++)if(ARGV[i]==ENVIRON[\"FLAG\"])print(\"unknown\",\"option\")}"
        done = subprocess.run([BUILD / "bin" / command, flag], capture_output=True, text=True, input="",
                              env=environment(FLAG=flag, MPI_CC=compiler, MPI_CXX=compiler, MPI_FC=compiler))
        return not re.search("unknown option|unrecognized arguments|cannot run", done.stdout + done.stderr)

    def test_commands_take_their_flags(self) -> None:
        flags = released("flags")
        for command in {command for command, _ in flags}:
            self.assertFalse(self.knows_flag(command, "--no-such-flag"), command)
        self.assertGreater(len(flags), 70)
        self.assertEqual([pair for pair in flags if not self.knows_flag(*pair)], [])
