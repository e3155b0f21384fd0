"""mpiexec, with shell scripts for ranks."""

import os
import pty
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from select import select

from commands import BUILD, HAS_GFORTRAN, MPIEXEC, CommandTest, environment

PRELUDE = """
tell() { echo "cmd=$*" >&$PMI_FD; }
ask() { tell "$@"; read -r reply <&$PMI_FD; }
init() { ask init pmi_version=1 pmi_subversion=1; }
"""
PRINTER = BUILD / "tests/tools/printer"
FOR_EVER = "exec sleep 1000"


def job(ranks: int, script: str, *options: str) -> list[str]:
    return [str(MPIEXEC), *options, "-n", str(ranks), "bash", "-c", PRELUDE + script]


def ends_soon(pid):
    for _ in range(3000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z"):
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


class MpiexecTest(CommandTest):
    def lines(self, ranks: int, script: str, *options: str) -> list[str]:
        return sorted(self.output(*job(ranks, script, *options)).splitlines())


class CommandLine(MpiexecTest):
    def test_several_programs(self) -> None:
        show = ["bash", "-c", PRELUDE + 'ask get_appnum; echo "$PMI_RANK/$PMI_SIZE ${reply##* } $A $B $C $PWD"']
        output = self.output(BUILD / "bin/mpirun", "--oversubscribe", "--allow-run-as-root", "-genv", "A", "a b",
                             "-x", "B=b=", "-x", "PATH", "-np", 2, "-env", "C", "c", "-wdir", "/usr", *show, ":",
                             "--np=1", "-env", "A=z", *show, cwd="/")
        self.assertCountEqual(output.splitlines(),
                              ["0/3 appnum=0 a b b= c /usr", "1/3 appnum=0 a b b= c /usr", "2/3 appnum=1 z b=  /"])

    def test_a_later_program_that_repeats_a_variable_has_its_own_value(self) -> None:
        show = ["sh", "-c", "echo $PMI_RANK $A $B $C $VERBENA_INITIAL_ERRHANDLER"]
        output = self.output(MPIEXEC, "-x", "A=0", "-x", "A=1", "-x", "C", "-initial-errhandler", "e", *show, ":",
                             "-x", "A=2", "-x", "B=b", "-x", "C=d", "-initial-errhandler", "f", *show, ":", *show,
                             env=environment(C="c"))
        self.assertCountEqual(output.splitlines(), ["0 1 b c e", "1 2 b d f", "2 1 b c e"])

    def test_hosts_give_the_count(self) -> None:
        for options, ranks in [("-host localhost", 1), ("-host localhost:2", 2), ("-H LocalHost,127.0.0.1:2", 3),
                               ("-host localhost:2 -n 5", 5), ("-host localhost:4 -ppn 3", 3), ("-f /dev/stdin", 4),
                               ("-host localhost:5 -soft 2:8:2", 4), ("-host localhost:2 echo : -host localhost:3", 5)]:
            self.assertEqual(self.output(MPIEXEC, *options.split(), "echo",
                                         input="localhost\r\n\n# No.\n localhost\tSlots=3 max-slots=4 # No."),
                             "\n" * ranks, options)

    def test_an_option_that_is_overridden_is_named(self) -> None:
        done = self.run_command(MPIEXEC, "-n", 3, "-configfile", "/dev/stdin", input="-n 1 echo once")
        self.assertEqual(done.stdout, "once\n")
        self.assertIn("-n is given twice", done.stderr)

    def test_arguments_pass_unchanged(self) -> None:
        self.assertEqual(self.output(MPIEXEC, "printf", "[%s]", "-n", "", "a b", "$x", "--help"),
                         "[-n][][a b][$x][--help]")

    def test_program_in_the_current_directory(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "here").symlink_to("/bin/pwd")
            self.assertEqual(self.output(MPIEXEC, "-wdir", "/usr", "here", cwd=folder), "/usr\n")

    def test_the_standards_options(self) -> None:
        for soft, most, ranks in ("1,2:16:2", 5, 4), ("9:1:-3,-1", 8, 6), ("3", 7, 3):
            self.assertEqual(self.output(MPIEXEC, "-soft", soft, "-n", most, "echo"), "\n" * ranks)
        self.assertEqual(self.output(MPIEXEC, "-host", f"localhost:2,{os.uname().nodename}",
                                     "-n", 1, "-arch", os.uname().machine,
                                     "-path", f"/none:{BUILD}/tests/tools", "-initial-errhandler", "MPI_ERRORS_RETURN",
                                     "fates", "error"), "returned\n")

    def test_a_file_of_programs_as_people_type_it(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(b'\xef\xbb\xbf# Two.\r\n\r\n -n 2\techo "a  b" $x # No.\r\n-n 1 \\ \r\n  echo c#d')
            file.flush()
            self.assertCountEqual(self.output(MPIEXEC, "-configfile", file.name).splitlines(),
                                  ["a  b $x", "a  b $x", "c#d"])
            file.write(b' "e')
            file.flush()
            self.assertIn("quote", self.complaint(MPIEXEC, "-file", file.name, status=1))

    def test_help_and_version(self) -> None:
        self.assertIn("--bind-to", self.output(MPIEXEC, "--help"))
        self.assertIn("Verbena", self.output(MPIEXEC, "--version"))

    def test_bad_command_lines(self) -> None:
        for words, cause in [("", "no program"), ("true :", "no program"), ("-n", "-n needs"), ("-n 0 true", '"0"'),
                             ("-n two true", '"two"'), ("-n 99999 true", "65536"), ("-q true", "option -q"),
                             ("--bind-to cat true", '"cat"'), ("-wdir /none true", "/none"), ("-x =1 true", '"=1"'),
                             ("-host=-oX true", "no name"), ("-H ::1 true", "SLOTS"),
                             ("-n 3 -ppn 2 true", "-host"), ("-arch vax true", "vax"),
                             ("-soft 4:8 -n 3 true", "no count"), ("-soft 1:x true", '"1:x"'),
                             ("-configfile /none", "/none"), ("-configfile /", "directory"),
                             ("-configfile /dev/null true", "follows"), ("-hostfile /none true", "/none"),
                             ("-host localhost:1,max_slots=4 true", "SLOTS"),
                             ("-hostfile /dev/null true", "no host"), ("-host localhost:0 true", "SLOTS"),
                             ("-host n[1-9999999] true", "SLOTS"), ("-host n[2 true", "SLOTS"),
                             ("-host localhost:max_slots=1 -n 2 true", "max_slots"), ("-wdir= true", "empty"),
                             ("--profile=no true", "no value"), ("-ppn 2 true : -ppn 3 true", "once"),
                             ("--bind-to none true : --bind-to core true", "once"), ("--bind-to node true", '"node"'),
                             ("--map-by= true", "--map-by takes"), ("--map-by none true", '"none"'),
                             ("--map-by ppr:0:core true", "ppr:0"), ("--map-by ppr:2 true", "ppr:2"),
                             ("--map-by core:span true", "span"), ("--map-by core:pe=x true", "pe=x"),
                             ("--map-by slot:pe=2 --bind-to socket true", "leave out --bind-to socket"),
                             ("--map-by ppr:1:socket -N 1 true", "leave out one"), ("--mca btl", "needs a value"),
                             ("-l --output-filename out true", "no tags"),
                             ("--output-filename /dev/null true", "/dev/null/1/rank.0")]:
            self.assertIn(cause, self.complaint(MPIEXEC, *words.split(), status=1))

    def test_a_low_limit_on_open_files_is_enough_for_a_few_ranks(self) -> None:
        self.assertEqual(self.output("prlimit", "--nofile=76:76", MPIEXEC, "-n", 4, "echo"), "\n" * 4)

    def test_program_that_cannot_run(self) -> None:
        self.assertEqual(self.complaint(MPIEXEC, "sleep", 1000, ":", "-n", 4, "./none", status=127).count("./none"), 1)
        self.assertIn("Permission denied", self.complaint(MPIEXEC, "/etc/passwd", status=126))

    def test_other_launchers_options_and_variables(self) -> None:
        script = "echo $OMPI_COMM_WORLD_{RANK,SIZE,LOCAL_RANK,LOCAL_SIZE} $MPI_LOCALRANKID $MPI_LOCALNRANKS"
        done = self.run_command(MPIEXEC, "-genvall", "--mca", "pml", "ucx", "-mca", "btl", "^tcp", "-N", 2, "bash",
                                "-c", script)
        self.assertCountEqual(done.stdout.splitlines(), ["0 2 0 2 0 2", "1 2 1 2 1 2"])
        self.assertRegex(done.stderr, r"\Ampiexec: --mca pml .*passed over.*\n\Z")

    def test_the_time_limit_of_the_option_wins(self) -> None:
        self.assertIn("--timeout", self.complaint(MPIEXEC, "--timeout", 1, "sleep", 100, status=124,
                                                  env=environment(MPIEXEC_TIMEOUT="0")))
        self.assertIn('--timeout is "soon"', self.complaint(MPIEXEC, "--timeout=soon", "true", status=2))

    def test_tagged_output(self) -> None:
        script = "printf 'a\\n\\nb'; sleep 0.3; echo c; echo d >&2"
        done = self.run_command(*job(1, script, "--tag-output"))
        self.assertEqual(done.stdout, "[1,0]<stdout>: a\n[1,0]<stdout>: \n[1,0]<stdout>: bc\n")
        self.assertEqual(done.stderr, "[1,0]<stderr>: d\n")
        self.assertEqual(self.lines(2, "echo $PMI_RANK", "-l"), ["[0] 0", "[1] 1"])

    def test_output_in_files(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        command = job(10, "echo $PMI_RANK; echo no >&2", "--output-filename", "a %b", "-wdir", "/")
        self.assertEqual(self.output(*command, cwd=folder), "")
        self.assertEqual([(folder / "a %b/1/rank.07" / name).read_text() for name in ("stdout", "stderr")],
                         ["7\n", "no\n"])

    def test_other_launchers_are_forgotten(self) -> None:
        output = self.output(*job(1, "echo ${!PMI*}"), env=environment(PMIX_RANK="3", PMI_PORT="x"))
        self.assertEqual(output, "PMI_FD PMI_RANK PMI_SIZE\n")


class Binding(MpiexecTest):
    def shares(self, ranks: int, *options: str) -> list[set[int]]:
        script = "exec python3 -Sc 'import os; print(*os.sched_getaffinity(0))'"
        return [set(map(int, line.split())) for line in self.lines(ranks, script, *options)]

    def test_ranks_that_fit_share_out_the_processors(self) -> None:
        allowed = os.sched_getaffinity(0)
        for ranks in range(1, min(len(allowed), 3) + 1):
            self.assertCountEqual([cpu for share in self.shares(ranks) for cpu in share], allowed)
        self.assertEqual(self.shares(2, "--bind-to", "None"), [allowed, allowed])

    def test_binding_that_is_asked_for_holds_with_too_many_ranks(self) -> None:
        allowed = os.sched_getaffinity(0)
        shares = self.shares(len(allowed) + 1, "--bind-to", "hwthread")
        self.assertEqual({len(share) for share in shares}, {1})
        self.assertEqual(set().union(*shares), allowed)

    def test_a_mapped_rank_is_bound_as_reported(self) -> None:
        first = min(os.sched_getaffinity(0))
        self.assertEqual(self.shares(1, "--map-by", "hwthread"), [{first}])
        self.assertRegex(self.complaint(*job(1, "", "--map-by", "hwthread", "--report-bindings"), status=0),
                         rf"\Ampiexec: rank 0 on \S+ may use the CPUs {first}\n\Z")

    def test_the_layouts_of_a_large_node(self) -> None:
        """Two sockets, each with two NUMA nodes of two L3 caches, each with two cores of two threads."""
        node = environment(HWLOC_SYNTHETIC="pack:2 group:2 [numa] [numa] l3:2 core:2 pu:2", HWLOC_THISSYSTEM="0")
        for options, cpus in [("-n 2", "0-15 16-31"), ("-n 3 --map-by core", "0-1 2-3 4-5"),
                              ("-n 3 --map-by Socket", "0-15 16-31 0-15"), ("-n 2 --map-by numa", "0-7 8-15"),
                              ("-n 3 --map-by package --bind-to core", "0-1 16-17 2-3"),
                              ("-n 2 --map-by core --bind-to l3cache", "0-3 0-3"), ("-n 2 --map-by l3cache", "0-3 4-7"),
                              ("-n 4 --bind-to socket", "0-15 0-15 16-31 16-31"), ("-n 2 --map-by node", "0-15 16-31"),
                              ("-n 4 --bind-to numa:overload-allowed", "0-7 8-15 16-23 24-31"),
                              ("--map-by ppr:2:socket:PE=3", "0-5 6-11 16-21 22-27"), ("-npersocket 1", "0-15 16-31"),
                              ("-n 2 --map-by ppr:2:numa --bind-to hwthread", "0 1"),
                              ("--map-by ppr:2:node,pe=2", "0-3 4-7"), ("-n 2 --map-by core:PE=2", "0-3 4-7"),
                              ("-n 2 --map-by :PE=3:HWTCPUS", "0-2 3-5"), ("-n 2 --map-by socket:PE=2", "0-3 16-19"),
                              ("-n 3 --map-by slot:PE=8:oversubscribe", "0-15 16-31 0-15"),
                              ("-n 2 --use-hwthread-cpus --map-by slot:PE=3", "0-2 3-5"),
                              ("-n 1 --map-by core --bind-to none", "0-31")]:
            report = self.complaint(MPIEXEC, "--report-bindings", *options.split(), "true", status=0, env=node)
            self.assertEqual([line.split()[-1] for line in sorted(report.splitlines())], cpus.split(), options)
        for options, cause in [("-n 3 --map-by slot:PE=8", "needs 24 cores"), ("--map-by numa:PE=5", "which has 4"),
                               ("-n 3 --map-by ppr:1:socket", "do not fit")]:
            self.assertIn(cause, self.complaint(MPIEXEC, *options.split(), "true", env=node))

    def test_only_allowed_processors_count(self) -> None:
        cpu = max(os.sched_getaffinity(0))
        script = "echo $VERBENA_OVERSUBSCRIBED $(grep Cpus_allowed_list /proc/self/status)"
        self.assertEqual(self.output("taskset", "-c", cpu, *job(1, script)), f"Cpus_allowed_list: {cpu}\n")
        self.assertEqual(self.output("taskset", "-c", cpu, *job(2, script)), f"on Cpus_allowed_list: {cpu}\n" * 2)


class Wire(MpiexecTest):
    def test_exchange_twice(self) -> None:
        script = """for round in a b; do
            init; ask put kvsname=k key=$round$PMI_RANK value=v=$PMI_RANK; ask barrier_in
            ask get kvsname=k key=$round$(((PMI_RANK + 1) % 3)); echo "$PMI_RANK $reply"; ask finalize
        done"""
        self.assertEqual(self.lines(3, script),
                         [f"{r} cmd=get_result rc=0 value=v={(r + 1) % 3}" for r in (0, 0, 1, 1, 2, 2)])

    def test_a_wrapper_may_use_the_low_descriptors(self) -> None:
        taken = " ".join(f"{number}</dev/null" for number in range(3, 10))
        self.assertEqual(self.lines(2, f'exec {taken}; ask get_appnum; echo "${{reply##* }}"'), ["appnum=0"] * 2)

    def test_inquiries(self) -> None:
        for request, answer in [("get_maxes", "vallen_max=1024"), ("get_my_kvsname", "kvsname=verbena"),
                                ("get_universe_size", "size=2"), ("get key=absent", "rc=-1"),
                                ("get key=PMI_process_mapping", "value=(vector,(0,1,2))")]:
            self.assertIn(answer, self.lines(2, f"ask {request}; echo $reply")[0])


class Failures(MpiexecTest):
    def expect(self, status: int, cause: str, rank_2: str, others: str = FOR_EVER) -> None:
        message = self.complaint(*job(4, f"if ((PMI_RANK == 2)); then {rank_2}; else {others}; fi"), status=status)
        self.assertRegex(message, f"rank 2 .*{cause}")

    def test_exit_status(self) -> None:
        self.expect(7, "status 7", "exit 7")

    def test_signal(self) -> None:
        self.expect(137, "signal 9", "kill -KILL $$")

    def test_abort(self) -> None:
        for code, status in (3, 3), (0, 0), (256, 1), (-1, 255):
            self.expect(status, f"code {code}", f"init; tell abort exitcode={code}; exit 9")

    def test_time_limit(self) -> None:
        for seconds, status in (" 1 ", 124), ("soon", 2):
            message = self.complaint(*job(2, FOR_EVER), status=status, env=environment(MPIEXEC_TIMEOUT=seconds))
            self.assertIn("MPIEXEC_TIMEOUT", message)

    def test_no_finalize(self) -> None:
        self.expect(1, "MPI_Finalize", "init")

    def test_no_init_before_or_after_the_others_wait(self) -> None:
        self.expect(1, "MPI_Init", "sleep 0.1", "init; ask barrier_in")
        self.expect(1, "MPI_Init", "true", "sleep 0.1; init; ask barrier_in")

    def test_unknown_request(self) -> None:
        self.expect(1, "juggle", "ask juggle")

    def test_mutated_requests_never_crash_the_server(self) -> None:
        generator = random.Random(1)
        for _ in range(60):
            text = bytearray(b"cmd=init pmi_version=1\ncmd=put key=a value=b\ncmd=get key=a\ncmd=abort exitcode=1\n")
            at = generator.randrange(len(text))
            text[at:at + 2] = generator.choice([b"", b"=", b"\n", b"\0", b" ", b"x" * 5000, generator.randbytes(2)])
            done = subprocess.run(job(1, "cat >&$PMI_FD"), input=text, capture_output=True, timeout=30)
            self.assertRegex(done.stderr, rb"\Ampiexec: rank 0 (sent|wrote|aborted|exited)", text)

    def test_ranks_that_ignore_the_request_to_stop(self) -> None:
        self.expect(7, "status 7", "ask barrier_in; exit 7", "trap '' TERM; ask barrier_in; " + FOR_EVER)

    def test_others_finish_after_a_finalized_rank_fails(self) -> None:
        script = "init; ask finalize; ((PMI_RANK == 0)) || exit 3; sleep 0.1; echo result"
        self.assertEqual(self.output(*job(2, script), status=3), "result\n")


class Streams(MpiexecTest):
    def test_lines_stay_whole_and_in_order(self) -> None:
        done = self.run_command(*job(5, 'seq -f "$PMI_RANK %.0f" 30000; echo oops >&2'))
        lines = done.stdout.splitlines()
        self.assertEqual(len(lines), 150000)
        for rank in "01234":
            self.assertTrue([line for line in lines if line[0] == rank] == [f"{rank} {i + 1}" for i in range(30000)])
        self.assertEqual(done.stderr, "oops\n" * 5)

    def test_input_goes_to_rank_0(self) -> None:
        output = self.output(*job(3, "echo $PMI_RANK $(wc -c)"), input="x" * 300000)
        self.assertCountEqual(output.splitlines(), ["0 300000", "1 0", "2 0"])

    def test_output_with_no_newline(self) -> None:
        self.assertEqual(len(self.output(*job(2, "head -c 3000001 /dev/zero"))), 6000002)

    def test_a_reader_that_leaves_ends_the_job(self) -> None:
        self.assertEqual(self.output("sh", "-c", '"$0" -n 2 yes | head -1', MPIEXEC), "y\n")

    def test_lost_output_is_a_failure(self) -> None:
        self.assertIn("No space", self.complaint("sh", "-c", '"$0" echo result >/dev/full', MPIEXEC))


class UnflushedOutput(MpiexecTest):
    def test_it_survives_the_failure_of_another_rank_which_is_named_first(self) -> None:
        for netmod in "shm", "ucx":
            for fate, status in ("abort", 42), ("error", 6), ("crash", 139), ("kill", 137), ("exit", 1):
                done = self.run_command(MPIEXEC, "-n", 5, PRINTER, fate, status=status,
                                        env=environment(VERBENA_NETMOD=netmod))
                self.assertEqual((done.stdout.count("early\n"), done.stdout.count("out 5\n")), (5, 1))
                self.assertIn("err\n", done.stderr)
                self.assertRegex(done.stderr, r"\A(err\n)?(Verbena|mpiexec:) rank 4\b")

    def test_the_failure_is_named_between_its_last_words_and_those_of_the_others(self) -> None:
        script = """[ $PMI_RANK = 0 ] || { until [ -e ready ]; do sleep 0.05; done; echo last >&2; exit 3; }
                    trap 'echo ended >&2; exit' TERM; touch ready; sleep 100 & wait"""
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(self.complaint(MPIEXEC, "-n", 2, "sh", "-c", script, status=3, cwd=folder),
                             "last\nmpiexec: rank 1 exited with status 3\nended\n")

    def test_it_appears_while_the_job_runs(self) -> None:
        for reader, writer in os.pipe(), pty.openpty():
            with subprocess.Popen([MPIEXEC, "-n", "2", PRINTER, "hang"], stdout=writer, stderr=writer) as process:
                text = b""
                while b"out 2" not in text and select([reader], [], [], 30)[0]:
                    text += os.read(reader, 100)
                process.terminate()
            os.close(reader)
            os.close(writer)
            self.assertIn(b"out 2", text)

    def test_other_languages(self) -> None:
        for program in [f"{PRINTER}_cxx"] + [f"{PRINTER}_fortran"] * HAS_GFORTRAN:
            self.assertEqual(self.output(MPIEXEC, "-n", 3, program, status=42), "out 3\n")
        self.assertEqual(self.output(MPIEXEC, sys.executable, "-Sc", "import os; print('out'); os._exit(3)", status=3),
                         "out\n")

    def test_a_rank_that_aborts_writes_its_own_buffers(self) -> None:
        for command in [[f"{PRINTER}_cxx", "unsynchronized"]] + [[f"{PRINTER}_fortran"]] * HAS_GFORTRAN:
            with tempfile.TemporaryFile() as file:
                self.assertEqual(subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL).returncode, 42)
                self.assertEqual(os.pread(file.fileno(), 100, 0), b"out 1\n")

    def test_an_abort_inside_a_print_statement_ends_the_job(self) -> None:
        self.run_command(MPIEXEC, f"{PRINTER}_fortran", "inside", status=42)


class Running(MpiexecTest):
    @contextmanager
    def started(self, ranks: int, script: str) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(job(ranks, script), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL, bufsize=0) as process:
            try:
                yield process
            finally:
                process.kill()

    def read(self, process: subprocess.Popen[bytes], size: int) -> bytes:
        assert process.stdout
        text = b""
        while len(text) < size and select([process.stdout], [], [], 30)[0] and (more := process.stdout.read(1)):
            text += more
        return text

    def test_a_prompt_appears(self) -> None:
        with self.started(1, "printf 'name? '; read -r name; echo hello $name") as process:
            self.assertEqual(self.read(process, 6), b"name? ")
            self.assertEqual(process.communicate(b"you\n", timeout=30)[0], b"hello you\n")

    def test_signals_reach_every_rank(self) -> None:
        with self.started(2, "trap 'echo usr1' USR1; echo up; while :; do sleep 1000 & wait; done") as process:
            self.assertEqual(self.read(process, 6), b"up\n" * 2)
            process.send_signal(signal.SIGUSR1)
            self.assertEqual(self.read(process, 10), b"usr1\n" * 2)
            process.terminate()
            self.assertEqual(process.wait(30), 128 + signal.SIGTERM)

    def test_a_rank_behind_a_script_ends_when_all_of_mpiexec_is_killed(self) -> None:
        script = f"'{BUILD}/tests/tools/blocked' pause pause & printf '%9d %9d\\n' $PPID $!; wait"
        with self.started(2, script) as process:
            lines = self.read(process, 2 * len("blocking\n") + 40).split()
            pids = [int(line) for line in lines if line.isdigit()]
            supervisor = max(pids, key=pids.count)
            watched = [pid for pid in pids if pid != supervisor]
            self.assertEqual(len(watched), 2)
            process.send_signal(signal.SIGSTOP)
            os.kill(supervisor, signal.SIGKILL)
            self.assertTrue(all(map(ends_soon, watched)))

    def test_nothing_is_left_behind(self) -> None:
        for ending in "exit", "kill":
            with self.started(1, "setsid sleep 1000 & printf '%9d %9d\n' $$ $!; read -r") as process:
                watched = [int(pid) for pid in self.read(process, 20).split()]
                self.assertEqual(len(watched), 2)
                if ending == "exit":
                    process.communicate(b"\n", timeout=30)
                else:
                    process.kill()
                self.assertTrue(all(map(ends_soon, watched)), f"a process outlived the {ending}")
