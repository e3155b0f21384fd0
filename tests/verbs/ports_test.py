"""The choice of ports, and verbena-bench --check, on Soft-RoCE devices that each test adds to the lab's switch."""

import re
import shlex
import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, environment
from lab import Lab

# Runs a rank as if on the host nodeRANK, which has only the devices hRANK_*. libibverbs leaves out a device that has
# no file in /dev/infiniband.
HOSTS = ["/usr/bin/unshare", "--mount", "--uts", "/bin/sh", "-ec", "echo node$PMI_RANK >/proc/sys/kernel/hostname; "
         '/bin/mount -n --bind /dev/h$PMI_RANK /dev/infiniband; exec "$0" "$@"']
INFO, TRAFFIC = BUILD / "bin/verbena-info", BUILD / "tests/tools/traffic"
UCX = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}


class Choice(Lab):
    def rails(self, ranks: int, rails: int = 2, **variables: str) -> list[str]:
        """Runs a job that checks its data, and gives each rank's rails. The last rank must have used them all."""
        said = self.complaint(MPIEXEC, "-n", ranks, TRAFFIC, "long", rails, status=0, env=environment(
            VERBENA_NETMOD="verbs", VERBENA_PRINT_NETMODS="on", **variables))
        return [each.replace(":1 and", "") for _, each in sorted(re.findall(r"rank (\d): .* verbs \((.*?):1, ", said))]

    def test_adapters_are_dealt_out(self) -> None:
        self.add_devices(x0="10.77.0.10/24", x1="10.77.0.11/24", bare="")
        self.assertEqual(self.rails(4), ["rxe0 x0", "rxe1 x1", "x0 rxe0", "x1 rxe1"])
        self.assertEqual(self.rails(2, 3, VERBENA_DEVICE="x1, RXE1,x0"), ["x1 rxe1 x0", "rxe1 x0 x1"])

    def test_a_long_message_takes_eight_adapters(self) -> None:
        """With 16 channels, a rank's addresses are also longer than one value of the launcher's."""
        names = [f"n{number}" for number in range(8)]
        self.add_devices(**{name: f"10.60.{name[1]}.1/24" for name in names})
        chosen = {"VERBENA_VERBS_SUBNET": ",".join(f"10.60.{name[1]}.0/24" for name in names)}
        self.assertEqual(self.rails(2, 8, **chosen, VERBENA_CHANNELS="16"), 2 * [" ".join(names)])
        for name in names:
            sent = Path("/sys/class/infiniband", name, "ports/1/hw_counters/sent_pkts").read_text()
            self.assertGreater(int(sent), 128)
        self.assertEqual(self.rails(2, 4, **chosen, VERBENA_VERBS_MAX_RAILS="4"), 2 * [" ".join(names[:4])])

    def test_separate_networks_and_the_subnet_filter(self) -> None:
        self.add_devices(a0="10.78.0.1/24", a1="10.78.0.2/24", z0="10.76.0.1/25")
        self.assertEqual(self.rails(2, 4, VERBENA_VERBS_SUBNET="10.78.0.0/16, 10.77.0.0/16"),
                         ["rxe0 a0 rxe1 a1", "rxe1 a1 rxe0 a0"])
        self.assertRegex(self.output(INFO, env=environment(**UCX)),
                         r"(?s)z0:1 is active.* on 10.76.0.0/25\n.*using z0:1: .*; rxe0:1 shares")
        for subnet, message in ("10.9.0.0/16", "rxe0:1 is ruled out.*10.77.0.1"), ("10.77", "a list of subnets"):
            self.assertRegex(self.complaint(MPIEXEC, "-n", 2, TRAFFIC, env=environment(
                VERBENA_NETMOD="verbs,ucx", VERBENA_VERBS_SUBNET=subnet, **UCX)), message)

    def test_a_port_without_an_address_is_passed_over(self) -> None:
        self.add_devices(h0_a="", h0_b="10.77.0.10/24", h1_a="", h1_b="10.77.0.11/24")
        said = self.complaint(MPIEXEC, "-n", 2, *HOSTS, TRAFFIC, status=0, env=environment(
            VERBENA_NETMOD="verbs", VERBENA_PRINT_NETMODS="on", VERBENA_VERBS_CONNECT_TIMEOUT="10"))
        self.assertEqual(sorted(re.findall(r"verbs \((h\w+):1, ", said)), ["h0_b", "h1_b"])

    def test_one_warning_names_a_port_that_is_down(self) -> None:
        self.add_devices(h0_a="10.77.0.10/24", h1_a="10.77.0.11/24")
        for down, text in ("h1_a", "rank 1 on node1 .* h1_a:1 is not active"), ("h0_a", "h0_a:1 .* No other rank has"):
            self.batch("ip", f"link set {down} down")
            self.await_port_down(down)
            said = self.complaint(MPIEXEC, "-n", 2, *HOSTS, BUILD / "tests/tools/fates", status=0,
                                  env=environment(VERBENA_NETMOD="verbs,ucx", **UCX))
            self.assertRegex(said, rf"\AVerbena rank 0: warning: .*{text}.* UCX .*\n\Z")

    def test_a_lower_mtu_gets_through_a_narrow_switch_port(self) -> None:
        self.add_devices(h0_a="10.77.0.10/24", h1_a="10.77.0.11/24")
        self.batch("ip", "link set to_h1_a mtu 1500")
        for method in "datagram", "rdmacm":
            said = self.complaint(MPIEXEC, "-n", 2, *HOSTS, TRAFFIC, status=0, env=environment(
                VERBENA_NETMOD="verbs", VERBENA_VERBS_MTU="1500", VERBENA_VERBS_CONNECT=method, VERBENA_LOG="connect"))
            self.assertEqual(set(re.findall(r"MTU (\d+)", said)), {"1024"})

    def test_a_narrow_switch_port_is_named_as_the_likely_cause(self) -> None:
        self.add_devices(h0_a="10.77.0.10/24", h1_a="10.77.0.11/24")
        self.batch("ip", "link set to_h1_a mtu 1500")
        said = self.complaint(MPIEXEC, "-n", 2, *HOSTS, TRAFFIC, status=1, env=environment(
            VERBENA_NETMOD="verbs", VERBENA_VERBS_ACK_TIMEOUT="15", VERBENA_VERBS_CONNECT_TIMEOUT="4"))
        self.assertRegex(said, "warning: a connection .* broke .* a switch port's MTU is smaller .*_MTU=1024")
        self.assertRegex(said, "has not answered .* a switch port's MTU is smaller .* VERBENA_VERBS_MTU=1024")

    def test_a_second_adapter_does_not_stop_a_job_with_little_locked_memory(self) -> None:
        said = self.complaint("prlimit", "--memlock=262144", "setpriv", "--bounding-set=-ipc_lock", MPIEXEC, "-n", 2,
                              TRAFFIC, status=0, env=environment(VERBENA_NETMOD="verbs", VERBENA_LOG="device"))
        self.assertIn("is not used as another rail; raise the memlock limit of 256 KiB", said)
        # A device has one interrupt vector for each processor of the lab.
        self.assertEqual(set(re.findall(r"channel 1: interrupt vector (\d)", said)), {"0", "1"})


class Check(Lab):
    def test_a_link_that_is_down_a_small_mtu_and_a_lossy_port(self) -> None:
        self.add_devices(**{f"h{node}_{rail}": f"10.77.0.1{node}{rail}/24" for node in range(4) for rail in range(2)})
        self.batch("ip", "link set to_h1_0 mtu 1500", "link set to_h3_1 down")
        self.await_port_down("h3_1")
        self.batch("tc", "qdisc add dev to_h1_1 root netem loss 2%")
        # Soft-RoCE cannot repeat a long read (support/netem).
        variables = environment(VERBENA_VERBS_MAX_TRANSFER="4K", **UCX)
        with tempfile.TemporaryDirectory() as folder:
            printed = self.output(BUILD / "bin/verbena-bench", "--output", folder, "--check",
                                  shlex.join([str(MPIEXEC), "-n", "4", *HOSTS]), status=1, env=variables,
                                  timeout=500)
            report = (Path(folder) / "check.txt").read_text()
        self.assertEqual(sorted(re.findall("FAULT (.*)", printed)), [
            "node1 h1_0:1: small MTU", "node1 h1_1:1: packet loss", "node3 h3_1:1: link down"], report)
        self.assertIn("VERBENA_VERBS_MTU=1024", printed)
        for path in "eager", "rendezvous", "atomics", "put and get", "multicast":
            self.assertRegex(printed, f"{path} +proved on [5-7] of 7 ports")
        self.assertRegex(printed, "UD +proved on 7 of 7 ports")
        self.assertRegex(printed, "UCC +(proved on 3 of 4 nodes|not available: .*VERBENA_UCC_LIBRARY)")
        self.assertRegex(report, r"across rails +node.* passed")
