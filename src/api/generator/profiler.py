"""The profiler's wrapper of each procedure. src/tools/profile has what they call."""
from c_binding import prototype
from description import Procedure

STARTERS = ("MPI_Init", "MPI_Init_thread", "MPI_Session_init")


def collective_bytes(name: str, names: list[str]) -> str:
    """Reads only arguments that are significant on this rank."""
    if "root" in names:
        if "count" in names:
            return "is_proc_null(root) ? 0 : bytes(count, datatype)"
        side = "recv" if "scatter" in name else "send"
        return f"root < 0 || in_place({side}buf) ? 0 : bytes({side}count, {side}type)"
    if "reduce_scatter" in name:
        return f"bytes({names[2]}, datatype, size_of(comm))"
    if "count" in names:
        return "bytes(count, datatype)"
    count, datatype = (next(n for n in names if n.startswith(start)) for start in ("recvcount", "recvtype"))
    sources = "neighbour_sources(comm)" if "neighbor" in name else "api::all_peers(comm).sources"
    return f"bytes({count}, {datatype}, {sources})"


def moved_bytes(procedure: Procedure) -> str:
    names = [p.name for p in procedure.arguments]
    if procedure.form is not None:
        return collective_bytes(procedure.name.lower(), names) if "barrier" not in procedure.name.lower() else "0"
    if "target_rank" in names:
        return "bytes(target_count, target_datatype)" if "target_count" in names else "bytes(1, datatype)"
    if procedure.area == "file_access" and "count" in names:
        return "bytes(count, datatype)"
    if "partitions" in names:
        return "bytes(count, datatype, partitions)"
    data = [p.name.split(":") for p in procedure.parameters if p.kind == "data"]
    return " + ".join(f"bytes({count}, {datatype})" for _, count, datatype in data) or "0"


def profiler_wrappers(procedures: list[Procedure]) -> str:
    wrapped = [p for p in procedures if not p.result and not p.name.startswith("MPI_T_") and p.name != "MPI_Pcontrol"]
    lines = ["constexpr const char* names[]{", *(f'  "{p.name}",' for p in wrapped), "};",
             "const std::span<const char* const> call_names = names;"]
    for index, p in enumerate(wrapped):
        arguments = ", ".join(a.name for a in p.arguments)
        call = f"timed({index}, [&] {{ return P{p.name}({arguments}); }}, [&] {{ return {moved_bytes(p)}; }})"
        if p.name == "MPI_Finalize":
            call = "report_job(), PMPI_Finalize()"
        elif p.name in STARTERS:
            call = f"start(), {call}"
        lines.append(f'extern "C" [[gnu::visibility("default")]] {prototype(p)} {{ return {call}; }}')
    return "\n".join(["namespace vb::profile {", *lines, "}", ""])
