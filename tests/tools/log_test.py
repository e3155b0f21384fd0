"""VERBENA_LOG, as a user sees it. Verbs needs the lab."""

import re
import time
from typing import NamedTuple

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

TRAFFIC = BUILD / "tests/tools/traffic"  # Rank 0 sends rank 1 messages of 1 MiB.
LINE = re.compile(r"Verbena rank (\d+): (\d\d):(\d\d):(\d\d\.\d{6}) ([a-z]+): (.+)")
DAY = 24 * 3600


class Line(NamedTuple):
    rank: int
    topic: str
    text: str


class LogTest(CommandTest):
    def log(self, topics: str, *wrapper: object, **variables: str) -> list[Line]:
        """Runs two ranks, and checks that all they print on stderr is log lines with the UTC time of the run."""
        start = time.time()
        printed = self.complaint(MPIEXEC, "-n", 2, *wrapper, TRAFFIC, status=0,
                                 env=environment(VERBENA_LOG=topics, TZ="EAST-5", **variables))
        duration = time.time() - start
        lines = []
        for line in printed.splitlines():
            match = LINE.fullmatch(line)
            assert match, line
            rank, hours, minutes, seconds, topic, text = match.groups()
            self.assertLessEqual((int(hours) * 3600 + int(minutes) * 60 + float(seconds) - start) % DAY, duration, line)
            lines.append(Line(int(rank), topic, text))
        return lines

    def text_of(self, lines: list[Line], rank: int, topic: str) -> str:
        return "\n".join(line.text for line in lines if (line.rank, line.topic) == (rank, topic))


class Host(LogTest):
    def test_the_path_the_connection_and_the_protocol(self) -> None:
        lines = self.log("path,connect,protocol")
        self.assertEqual({line.topic for line in lines}, {"path", "connect", "protocol"})
        for rank, peer in (0, 1), (1, 0):
            self.assertRegex(self.text_of(lines, rank, "path"), f"rank {peer}, .* over shm, because ")
            self.assertRegex(self.text_of(lines, rank, "connect"), f"rank {peer} over shm, .*: ready")
        self.assertRegex(self.text_of(lines, 0, "protocol"), "1048576 bytes to rank 1 .*: rendezvous, because ")

    def test_case_and_spaces_do_not_matter(self) -> None:
        self.assertEqual({line.topic for line in self.log(" Connect , PATH ")}, {"connect", "path"})

    def test_all_and_none(self) -> None:
        self.assertGreaterEqual({line.topic for line in self.log("all")}, {"device", "path", "connect", "protocol"})
        self.assertEqual(self.log("none"), [])

    def test_nothing_is_printed_by_default(self) -> None:
        variables = environment()
        variables.pop("VERBENA_LOG", None)
        self.assertEqual(self.complaint(MPIEXEC, "-n", 2, TRAFFIC, status=0, env=variables), "")

    def test_an_unknown_topic_is_refused(self) -> None:
        self.assertRegex(self.complaint(MPIEXEC, "-n", 2, TRAFFIC, env=environment(VERBENA_LOG="path,conect")),
                         'VERBENA_LOG is "path,conect".* device, path, connect, protocol, algorithm')


class Verbs(LogTest):
    def test_the_port_the_stages_of_a_connection_and_registrations(self) -> None:
        lines = self.log("device,connect,memory", SOURCE / "tests/support/two-nodes", VERBENA_NETMOD="shm,verbs")
        self.assertEqual({line.topic for line in lines}, {"device", "connect", "memory"})
        for rank, peer in (0, 1), (1, 0):
            self.assertRegex(self.text_of(lines, rank, "device"), f"rxe{rank}:1 is open: .*GID index .*MTU")
            self.assertRegex(self.text_of(lines, rank, "memory"), r"ibv_reg_mr of \d+ bytes")
            stages = re.findall(rf"^rank {peer} over rxe{rank}:1, channel 1: (created|connected|ready)\b",
                                self.text_of(lines, rank, "connect"), re.M)
            # Different threads may print the last two, so their order is not fixed.
            self.assertEqual((stages[:1], set(stages[1:])), (["created"], {"connected", "ready"}), lines)
