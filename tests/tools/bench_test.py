"""verbena-bench and settings files. No time is judged."""

import json
import socket
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

BENCH, INFO = BUILD / "bin/verbena-bench", BUILD / "bin/verbena-info"
FORMAT_1 = "# Tuned\nformat = 1\neager_limit = 64K\ncoll_allreduce = direct:16,split:1K,doubling:64K,auto\n"


class Scratch(CommandTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.file = self.folder / "a b.conf"
        self.using = environment(VERBENA_SETTINGS_FILE=str(self.file))


class Bench(Scratch):
    def rows_without_meaning(self, run) -> str:
        script = "import page, sys; print([r for r in sys.argv[1:] if not page.meaning(page.family_and_size(r)[0])])"
        return self.output(sys.executable, "-Bc", script, *run["microseconds"], cwd=SOURCE / "bench")

    def test_a_run_and_a_comparison(self) -> None:
        table = self.output(BENCH, "--largest", "16 B", "--rounds", 1, "--title", "<a>", "--output", self.folder,
                            "--group", f"{MPIEXEC} -n 3")
        for line in r"pingpong-16 .* GB/s", r"stream-8 .* million/s", r"overlapped-8 .*% hidden", "get-16":
            self.assertRegex(table, line)
        run = json.loads((self.folder / "results.json").read_text())
        page, host = (self.folder / "results.html").read_text(), socket.gethostname()
        for text in [f"2 ranks on {host}", f"3 ranks on {host}", run["date"], "Size in bytes", "Time in µs",
                     "Bandwidth in GB/s", "half the round trip", "has one round"]:
            self.assertIn(text, page)
        self.assertEqual(self.rows_without_meaning(run), "[]\n")
        run["microseconds"] = {row: 2 * time for row, time in run["microseconds"].items()}
        self.file.write_text(json.dumps(run))
        self.assertRegex(self.output(BENCH, "--compare", self.folder, self.file, "--output", self.folder),
                         r"\nbarrier .* 0.50\n")
        self.assertIn("<a>", "".join(ElementTree.parse(self.folder / "plots.svg").getroot().itertext()))
        self.assertNotIn("<a>", (self.folder / "results.html").read_text())
        self.file.write_text("[]")
        self.assertIn("no results", self.complaint(BENCH, "--compare", self.file, "--output", self.folder))

    def test_cliffs(self) -> None:
        table = self.output(BENCH, "--cliffs", "--largest", 8, "--rounds", 1, "--output", self.folder,
                            "--group", f"{MPIEXEC} -n 3")
        for row in "whole-pingpong-1 ", "halves-pingpong-2 ", "halves-allreduce-8 ", "whole-alltoall-4 ":
            self.assertIn(row, table)
        self.assertEqual(self.rows_without_meaning(json.loads((self.folder / "results.json").read_text())), "[]\n")
        times = {"whole-bcast-1": 3, "whole-bcast-2": 3, "whole-bcast-4": 2, "whole-bcast-8": 9, "whole-bcast-16": 20,
                 "halves-bcast-8": 9, "halves-bcast-16": 10, "put-8": 1, "put-16": 3}
        self.file.write_text(json.dumps({"format": 1, "title": "a", "microseconds": times}))
        cliffs = self.output(BENCH, "--compare", self.file, "--output", self.folder).split("\nCliff in a: ")[1:]
        self.assertEqual(cliffs, ["whole-bcast takes 3.00 µs at 1 and 2.00 µs at 4",
                                  "whole-bcast takes 3.00 µs at 2 and 2.00 µs at 4",
                                  "whole-bcast takes 20.0 µs at 16 and 10.0 µs in two halves",
                                  "put takes 3.00 µs at 16 and 2.00 µs for twice 8\n"])

    def test_noise_is_no_cliff(self) -> None:
        steady = {f"get-{8 << i}": 1 for i in range(10)}
        for ranges, is_noisy, is_cliff in [({"put-16": [2.9, 3.1]}, False, True), ({"put-16": [1.5, 3]}, False, False),
                                           ({"get-8": [1, 2], "get-16": [1, 2]}, True, False)]:
            self.file.write_text(json.dumps({"format": 1, "title": "a", "rounds": 3, "ranges": ranges,
                                             "microseconds": {"put-8": 1, "put-16": 3, **steady}}))
            table = self.output(BENCH, "--compare", self.file, "--output", self.folder)
            for text in table, (self.folder / "results.html").read_text():
                self.assertEqual(("too noisy" in text, "Cliff in a" in text), (is_noisy, is_cliff))

    def test_the_library_reads_what_tuning_writes(self) -> None:
        self.run_command(BENCH, "--largest", 16, "--rounds", 1, "--output", self.folder, "--tune", self.file)
        chosen = self.file.read_text().split("coll_scan = ")[1].split()[0]
        self.assertIn(f"VERBENA_COLL_SCAN={chosen}\n", self.output(INFO, env=self.using))
        overhead = self.file.read_text().split("coll_node_overhead = ")[1].split()[0]
        self.assertIn(f"VERBENA_COLL_NODE_OVERHEAD={overhead}\n", self.output(INFO, env=self.using))

    def test_the_parameters_of_a_link_follow_from_its_curves(self) -> None:
        script = """if True:
            from tune import link_parameters
            times = {"pingpong-8": 1.5, "stream-8": 0.25, "pingpong-16k": 1.5 + 2 + 16384 / 20000,
                     "pingpong-1m": 1048576 / 16000, "stream-64k": 65536 / 20000, "stream-1m": 1048576 / 19000}
            print(*(f"{name}={value:.0f}" for name, value in link_parameters(times, 1 << 20).items()))"""
        self.assertEqual(self.output(sys.executable, "-Bc", script, cwd=SOURCE / "bench"),
                         "overhead=250 latency=1000 bandwidth=16000 total_bandwidth=20000 rendezvous=2000\n")

    def test_a_ladder_keeps_clear_wins_at_neighbouring_sizes(self) -> None:
        script = """if True:
            from tune import ladder
            def curve(*times): return {8 << i: time for i, time in enumerate(times)}
            print(ladder({"auto": curve(*[10] * 7), "a": curve(5, 5, 9.5, 9.5, 11, 11, 1)}, 3))"""
        self.assertEqual(self.output(sys.executable, "-Bc", script, cwd=SOURCE / "bench"), "a:64,auto\n")

    def test_the_rendezvous_threshold_ends_at_the_first_size_that_does_not_gain(self) -> None:
        script = """if True:
            from tune import rendezvous_threshold
            def rows(*times): return {f"pingpong-{16 << i}k": time for i, time in enumerate(times)}
            print(*(rendezvous_threshold(rows(10, 10, 10, 10), rows(*t)) for t in [(5, 8, 9.5, 5), (11, 5, 5, 5)]))"""
        self.assertEqual(self.output(sys.executable, "-Bc", script, cwd=SOURCE / "bench"), "32768 None\n")


class SettingsFile(Scratch):
    def test_format_1_however_it_is_typed(self) -> None:
        typed = "\ufeff" + FORMAT_1.upper().replace("\n", " \r\n\r\n").replace("EAGER", "\tVERBENA_EAGER")
        for text in FORMAT_1, typed:
            self.file.write_bytes(text.encode())
            report = self.output(INFO, env=self.using)
            self.assertIn("VERBENA_EAGER_LIMIT=64K\n", report)
            self.assertIn("VERBENA_COLL_ALLREDUCE=direct:16,split:1k,doubling:64k,auto\n", report)
        self.assertIn("VERBENA_EAGER_LIMIT=1K\n", self.output(INFO, env={**self.using, "VERBENA_EAGER_LIMIT": "1k"}))
        self.run_command(MPIEXEC, "-n", 3, BUILD / "tests/soak/soak", 1, env=self.using)

    def test_a_path_however_it_is_typed(self) -> None:
        folders = [self.file.with_name(name) for name in ("run #4", "C# runs", "a # b")]
        for folder in folders:
            folder.mkdir()
        for typed, path in [('"/a b/c"', "/a b/c"), ("'/a #1/c'  # it's mine", "/a #1/c"), ("\u201c/a\u201d", "/a"),
                            ("\u00a0/a\u00a0", "/a"), ("/run#1/c", "/run#1/c"), ("/a#b #c", "/a#b"), ("/a# b", "/a"),
                            ("/it's", "/it's"), ("/voil\u00e0", "/voil\u00e0"), ("/a=b", "/a=b"),
                            ("/a # b/c", "/a"), ("/a #/old/a", "/a"), ("/a #w/o", "/a"),
                            *((f"{folder}/a # it's mine", f"{folder}/a") for folder in folders)]:
            self.file.write_bytes(f"profile_file\u00a0= {typed}\nucc = '0'\neager_limit=1K#x\nnetmod=shm#x".encode())
            report = self.output(INFO, env=self.using)
            for line in f"PROFILE_FILE={path}", "UCC=off", "EAGER_LIMIT=1K", "NETMOD=shm":
                self.assertIn(f"VERBENA_{line}\n", report)

    def test_mistakes_are_named(self) -> None:
        self.assertIn("No such file", self.complaint(INFO, env=self.using))
        for text, message in [("format = 2", "reads 1"), ("\n\neager_limt = 1", "line 3.*VERBENA_EAGER_LIMIT"),
                              ("eager_limit 1", "NAME = VALUE"), ("coll_scan = shared:1K", "line 1.*NAME:SIZE"),
                              ("coll_scan = shared:1K,doubling:8,auto", "rising"), ("a\0", "UTF-8"),
                              ('profile_file = "a" b', "line 1.*quote")]:
            self.file.write_text(text)
            self.assertRegex(self.complaint(MPIEXEC, BUILD / "tests/tools/traffic", env=self.using), message)
