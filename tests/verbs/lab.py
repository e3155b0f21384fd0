"""Adds Soft-RoCE devices to the lab's switch."""

import re
import shutil
import time
from pathlib import Path

from commands import CommandTest, environment


class Lab(CommandTest):
    def batch(self, tool: str, *lines: str) -> None:
        self.run_command(tool, "-b", "-", input="".join(f"{line}\n" for line in lines),
                         env=environment(PATH="/usr/sbin:/usr/bin:/sbin:/bin"))

    def await_port_down(self, device: str) -> None:
        """The kernel may report a lost link a second late."""
        deadline = time.monotonic() + 30
        while "ACTIVE" in Path("/sys/class/infiniband", device, "ports/1/state").read_text():
            self.assertLess(time.monotonic(), deadline, f"{device} stays active")
            time.sleep(0.05)

    def add_devices(self, **addresses: str) -> None:
        """Device NAME is on interface NAME, and its switch port is to_NAME. An address may be empty."""
        self.batch("ip", *(line for name, address in addresses.items() for line in [
            f"link add {name} mtu 4200 type veth peer name to_{name} mtu 4200", f"link set to_{name} master switch up",
            *[f"addr add {address} dev {name}"] * bool(address), f"link set {name} up"]))
        self.addCleanup(self.batch, "ip", *(f"link del {name}" for name in addresses))
        self.batch("rdma", *(f"link add {name} type rxe netdev {name}" for name in addresses))
        self.addCleanup(self.batch, "rdma", *(f"link del {name}" for name in addresses))
        for file in Path("/sys/class/infiniband_verbs").glob("*/ibdev"):
            if host := re.match(r"(h\d)_", file.read_text()):
                folder = Path("/dev", host[1])
                if not folder.exists():
                    folder.mkdir()
                    self.addCleanup(shutil.rmtree, folder)
                    (folder / "rdma_cm").hardlink_to("/dev/infiniband/rdma_cm")
                (folder / file.parent.name).hardlink_to(Path("/dev/infiniband", file.parent.name))
