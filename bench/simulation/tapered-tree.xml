<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<!-- 256 nodes, 16 on each leaf switch, which has 4 links upwards. A link carries 25 Gb/s and takes 1 us. -->
<platform version="4.1">
  <config>
    <prop id="network/model" value="CM02"/>
    <prop id="network/TCP-gamma" value="0"/>
    <prop id="network/crosstraffic" value="0"/>
    <prop id="surf/precision" value="1e-11"/>
    <prop id="smpi/simulate-computation" value="no"/>
    <prop id="smpi/os" value="0:3e-7:0"/>
    <prop id="smpi/ois" value="0:3e-7:0"/>
    <prop id="smpi/or" value="0:3e-7:0"/>
    <prop id="smpi/async-small-thresh" value="8192"/>
    <prop id="smpi/send-is-detached-thresh" value="8192"/>
    <prop id="smpi/wtime" value="0"/>
  </config>
  <zone id="world" routing="Full">
    <cluster id="cluster" prefix="node" suffix="" radical="0-255" speed="1Gf" core="128"
             topology="FAT_TREE" topo_parameters="2;16,16;1,4;1,1" bw="3.125GBps" lat="1us" sharing_policy="SPLITDUPLEX"
             loopback_bw="10GBps" loopback_lat="200ns"/>
  </zone>
</platform>
