"""No coroutine declares an enum. GCC 12 would crash on it, but only with some paths and flags."""

import re
import unittest

from commands import SOURCE

# A function ends with a brace that is indented as far as its first line.
FUNCTION = re.compile(r"^( *)[^\n/]*\bTask\b[^;{}]*\{\n.*?^\1\}", re.M | re.S)


def has_local_enum(text):
    return any(re.search(r"^ +enum\b", found[0], re.M) and re.search(r"\bco_(await|return)\b", found[0])
               for found in FUNCTION.finditer(text))


class Coroutines(unittest.TestCase):
    def test_the_rule(self):
        self.assertTrue(has_local_enum("Task f(int a,\n       int b) {\n  enum { up };\n  co_return;\n}\n"))
        self.assertFalse(has_local_enum("Task f() {\n  co_return;\n}\nvoid g() {\n  enum { up };\n}\n"))

    def test_the_sources(self):
        files = [file for top in ("src", "netmod", "tests") for file in (SOURCE / top).rglob("*.[ch]pp")]
        self.assertTrue(files)
        self.assertEqual([str(file) for file in files if has_local_enum(file.read_text())], [])
