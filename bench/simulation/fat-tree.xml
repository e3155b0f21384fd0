<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<!-- 1,024 nodes, 32 on each leaf switch, in a fat tree with no taper. A link carries 200 Gb/s and takes 250 ns. -->
<platform version="4.1">
  <config>
    <prop id="network/model" value="CM02"/>
    <prop id="network/TCP-gamma" value="0"/>
    <prop id="network/crosstraffic" value="0"/>
    <prop id="surf/precision" value="1e-11"/>
    <prop id="smpi/simulate-computation" value="no"/>
    <prop id="smpi/os" value="0:1.5e-7:0"/>
    <prop id="smpi/ois" value="0:1.5e-7:0"/>
    <prop id="smpi/or" value="0:1.5e-7:0"/>
    <prop id="smpi/async-small-thresh" value="8192"/>
    <prop id="smpi/send-is-detached-thresh" value="8192"/>
    <prop id="smpi/wtime" value="0"/>
  </config>
  <zone id="world" routing="Full">
    <cluster id="cluster" prefix="node" suffix="" radical="0-1023" speed="1Gf" core="128"
             topology="FAT_TREE" topo_parameters="2;32,32;1,32;1,1" bw="25GBps" lat="250ns" sharing_policy="SPLITDUPLEX"
             loopback_bw="20GBps" loopback_lat="150ns"/>
  </zone>
</platform>
