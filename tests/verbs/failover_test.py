"""Links that fail at seeded random moments under outage_test.cpp. Four ranks run on three hosts."""

import random
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from commands import BUILD, MPIEXEC, environment
from lab import Lab

HOSTS = ["/usr/bin/unshare", "--uts", "/bin/sh", "-ec", "n=$((PMI_RANK % 3)); echo node$n >/proc/sys/kernel/hostname; "
         'VERBENA_DEVICE=; for r in $RAILS; do VERBENA_DEVICE=${VERBENA_DEVICE:+$VERBENA_DEVICE,}h${n}_$r; done; '
         'export VERBENA_DEVICE; exec "$0" "$@"']
# How a link fails, and how it is mended. Only the first two raise a port event. The second also takes the GID away.
FAULTS = {"cable": ("ip", "link set to_{} down", "link set to_{} up"),
          "interface": ("ip", "link set {} down", "link set {} up"),
          "switch": ("ip", "link set to_{} nomaster", "link set to_{} master switch"),
          "inbound": ("tc", "qdisc add dev to_{} root netem loss 100%", "qdisc del dev to_{} root")}


class Failover(Lab):
    def setUp(self) -> None:
        self.random = random.Random(self.id())

    def add_hosts(self, *networks: int) -> dict[str, str]:
        rails = "abcd"[:len(networks)]
        self.add_devices(**{f"h{node}_{rail}": f"10.{network}.0.{10 + 4 * node + rails.index(rail)}/24"
                            for node in range(3) for rail, network in zip(rails, networks)})
        return {"RAILS": " ".join(rails)}

    def outage(self, fault: str, device: str, seconds: float) -> None:
        tool, down, up = FAULTS[fault]
        time.sleep(self.random.uniform(0.2, 0.8))
        self.batch(tool, down.format(device))
        time.sleep(seconds)
        self.batch(tool, up.format(device))

    def job(self, traffic: str, faults: Callable[[], object], **variables: str) -> tuple[dict[str, int], list[str]]:
        """Gives the job's counters and its warnings. It ends only once every rail is in use again."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
            stop = Path(folder, "stop")
            settings = environment(**{"VERBENA_NODE_SPLIT": "0,1,2", "VERBENA_VERBS_STRIPE_SIZE": "16K",
                                      "VERBENA_VERBS_ACK_TIMEOUT": "15", "VERBENA_COLL_OFFLOAD": "always",
                                      "VERBENA_OVERSUBSCRIBED": "1", "TEST_STOP": str(stop), **variables})
            command = [MPIEXEC, "-n", "4", *HOSTS, BUILD / "tests/verbs/verbs_outage_test", "--gtest_brief=1",
                       f"--gtest_filter=Outage.{traffic}"]
            with subprocess.Popen(command, env=settings, text=True, stdout=subprocess.PIPE, stderr=errors) as job:
                try:
                    assert job.stdout
                    printed = job.stdout.readline()
                    faults()
                    stop.touch()
                    printed += job.communicate(timeout=90)[0]
                except subprocess.TimeoutExpired:
                    job.send_signal(signal.SIGTERM)
                    printed += job.communicate()[0]
                finally:
                    job.terminate()
            errors.seek(0)
            said = errors.read()
        self.assertEqual(job.returncode, 0, printed[-3000:] + said[-6000:])
        counters = {name: int(value) for name, value in re.findall(r"^[a-z]+_(\w+) (\d+)$", printed, re.MULTILINE)}
        self.assertGreater(counters["recoveries"], 0)
        return counters, re.findall("warning: (.*)", said)


class SeveralRails(Failover):
    def goes_on(self, fault: str, device: str, **variables: str) -> list[str]:
        """The outage is longer than a peer may be silent, so the job must have used the other rail."""
        counters, warnings = self.job("Mixed", lambda: self.outage(fault, device, 9),
                                      **{"TEST_STRIPED_PERCENT": "45", **variables}, VERBENA_VERBS_CONNECT_TIMEOUT="7")
        if device.endswith("a"):
            self.assertGreater(counters["tunnelled"], 0)
        if "VERBENA_COLL_BCAST" in variables:
            self.assertGreater(counters["repairs"], 0)
        return warnings

    def link_warning(self, warnings: list[str]) -> str:
        """The kernel may report a link a second late, and a connection over it may break and be reported sooner."""
        warning, = [each for each in warnings if "broke" not in each]
        self.assertLessEqual(len(warnings), 4)
        return warning

    def test_on_separate_networks(self) -> None:
        hosts = self.add_hosts(77, 78)
        for fault, device, other in ("cable", "h0_a", "h0_b:1"), ("interface", "h1_b", "the first rail"):
            with self.subTest(fault):
                warning = self.link_warning(self.goes_on(fault, device, **hosts))
                self.assertRegex(warning, f"the link of {device}:1 on node{device[1]} has gone down; {other} carries")

    def test_the_third_of_four(self) -> None:
        hosts = self.add_hosts(77, 78, 79, 80)
        warning = self.link_warning(self.goes_on("cable", "h1_c", **hosts, TEST_STRIPED_PERCENT="65"))
        self.assertIn("the link of h1_c:1 on node1 has gone down; the first rail carries", warning)

    def test_under_multicast(self) -> None:
        hosts = self.add_hosts(77, 78)
        warning = self.link_warning(self.goes_on("interface", "h1_a", **hosts, VERBENA_COLL_BCAST="multicast"))
        self.assertIn("h1_a:1 on node1", warning)

    def test_on_one_network_with_no_port_event(self) -> None:
        warnings = self.goes_on("switch", "h1_a", **self.add_hosts(77, 77))
        self.assertIn(len(warnings), (1, 2, 3))
        for warning in warnings:
            self.assertRegex(warning, r"h(\d)_a:1 on node\1 .*check the links between them")

    def test_through_librdmacm(self) -> None:
        """Soft-RoCE's connection manager does not outlast a fault of the interface, so this one is of the cable."""
        hosts = self.add_hosts(77, 78)
        warning = self.link_warning(self.goes_on("cable", "h2_a", **hosts, VERBENA_VERBS_CONNECT="rdmacm"))
        self.assertIn("h2_a:1 on node2", warning)

    def test_any_link_at_any_time_with_two_connections(self) -> None:
        def faults() -> None:
            for _ in range(10):
                fault = self.random.choice(list(FAULTS))
                device = f"h{self.random.randrange(3)}_{self.random.choice('aab')}"
                self.outage(fault, device, self.random.uniform(0, 1.5))
        self.job("Mixed", faults, **self.add_hosts(77, 77), VERBENA_VERBS_MAX_CONNECTIONS="2")


class OneRail(Failover):
    def test_a_minute_without_a_link(self) -> None:
        warnings = self.job("Mixed", lambda: self.outage("interface", "h1_a", 60), **self.add_hosts(77),
                            VERBENA_VERBS_ACK_TIMEOUT="18")[1]
        self.assertIn("the link of h1_a:1 on node1 has gone down; the job waits for it, for about 120 s", warnings)

    def test_an_interface_that_flaps(self) -> None:
        def flap() -> None:
            for state in 25 * ("down", "up"):
                time.sleep(self.random.uniform(0, 0.2))
                self.batch("ip", f"link set h0_a {state}")
        self.job("Mixed", flap, **self.add_hosts(77), VERBENA_VERBS_MAX_CONNECTIONS="2")

    def test_locks_barriers_and_maxima_outlast_lost_replies(self) -> None:
        hosts = self.add_hosts(77)

        def lost_replies(traffic: str, origins: str) -> int:
            return self.job(traffic, lambda: [self.outage("inbound", f"h{node}_a", 0.7) for node in 2 * origins],
                            **hosts, VERBENA_VERBS_ACK_TIMEOUT="14")[0]["lost_replies"]

        for traffic, origins in ("Locks", "02"), ("Barriers", "12"), ("Maxima", "02"):
            with self.subTest(traffic):
                # Not every outage meets an atomic.
                self.assertTrue(any(lost_replies(traffic, origins) for _ in range(8)))
