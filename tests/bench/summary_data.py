"""Synthetic ledgers, records and accounting logs, with every field that pbsmem writes."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MIB, GIB = 1 << 20, 1 << 30
NODE_COUNT = 200
USER_COUNT = 500
FAULTY_NODE = "node013"
PERIOD_END = 1798761600  # 2027-01-01

QUEUES = ["batch"] * 6 + ["short", "short", "long", "himem", "gpu", "debug"]
NAMES = ["fit-model", "STDIN", "align_reads.sh", "md run", "Größe", 'say "hi"', "sweep", "wrf.exe"]
VERDICTS = (
    ["fit"] * 45
    + ["asked_too_much"] * 38
    + ["failed_other"] * 7
    + ["used_too_much", "limit_hit"] * 3
    + ["oom_killed", "scheduler_killed", "policy_killed", "unmeasured"]
)
EXIT_STATUS = {
    "failed_other": 1,
    "limit_hit": 1,
    "oom_killed": 265,
    "scheduler_killed": 271,
    "policy_killed": 271,
}
EXCEEDED_VERDICTS = {
    "used_too_much",
    "limit_hit",
    "oom_killed",
    "scheduler_killed",
    "policy_killed",
}
QUOTED_NAMES = [json.dumps(name, ensure_ascii=False)[:-1] for name in NAMES]
NO_OUTCOME = (
    '"exit_status":null,"verdict":null,"explanation":null,"suggested_request":null,'
    '"recommended_request":null,"suggested_queue":null,"suggested_changes":null,'
    '"enforcement":null,"queue_defaults":null,"notes":null,"scheduler_mem_bytes":null'
)
NOTE = '{"code":"swapped","text":"Part of the job was in swap, which slows it down."}'
ENFORCEMENT = '"enforcement":{"cgroup":false,"cgroup_swap":false,"summed_rss":false}'
MACHINE = (
    '"oom_kill":null,"policy_breach":null,"machine":{"kernel":"5.14.0-427.el9.x86_64","cores":64,'
    '"ram_bytes":269874565120,"swap_bytes":4294963200,"ram_per_core_bytes":null}'
)


def format_timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def format_usage_fields(peak: int | None, cores: int, walltime: float, at_least: bool) -> str:
    def scale_peak(factor: float) -> int | str:
        return "null" if peak is None else int(peak * factor) & ~4095

    whole, one = scale_peak(1), 1 / cores
    return (
        f'"peak_rss_bytes":{whole},"peak_rss_at_s":{walltime * 0.7:.3f},'
        f'"peak_rss_upper_bytes":{scale_peak(1.02)},"peak_is_lower_bound":{str(at_least).lower()},'
        f'"mean_rss_bytes":{scale_peak(0.6)},"peak_held_bytes":{scale_peak(0.95)},"peak_swap_bytes":0,'
        f'"peak_mapped_file_bytes":{scale_peak(0.05)},"peak_page_table_bytes":{scale_peak(0.002)},'
        f'"peak_process_rss_bytes":{scale_peak(one)},'
        f'"peak_process_vmem_bytes":{scale_peak(one * 1.15)},'
        f'"peak_process_data_bytes":{scale_peak(one)},'
        f'"peak_summed_rss_bytes":{scale_peak(1.05)},"peak_summed_vmem_bytes":{scale_peak(1.15)}'
    )


def format_request(resource: str, size_gib: int, nodes: str) -> str:
    sizes = ",".join(
        f'"{name}_bytes":{size_gib * GIB if name == resource else "null"}'
        for name in ("mem", "pmem", "vmem", "pvmem")
    )
    return f'{{{sizes},"nodes":"{nodes}","select":null,"procs":null,"ncpus":null,"tasks":null}}'


def generate_run_lines(
    rng: random.Random, number: int, rerun: int, day_count: int = 31
) -> list[tuple[str, str]]:
    """One run, as (node, ledger line) for each of its nodes."""
    draw = rng.random
    user = int(USER_COUNT * draw() ** 3)
    job_id = f"{number // 100}[{number % 100}].head" if number // 100 % 3 else f"{number}.head"
    node_count = 1 if draw() < 0.94 else rng.choice([2, 2, 4, 8])
    first = int(draw() * NODE_COUNT)
    nodes = [f"node{(first + i) % NODE_COUNT:03}" for i in range(node_count)]
    ppn = (1, 1, 1, 2, 4, 8, 16, 32)[int(draw() * 8)]
    cores, core_gib = ppn * node_count, 1 << (user + int(draw() * 2)) % 4
    walltime = round(10 ** (1 + 4 * draw()), 3)
    end = PERIOD_END - 2 - int(draw() * (day_count * 86400 - 2)) + rerun
    start = end - int(walltime)
    verdict = "failed_other" if FAULTY_NODE in nodes and draw() < 0.5 else rng.choice(VERDICTS)

    kind = ("pvmem", "pvmem", "mem", "mem", "mem", "pmem", "vmem", "")[int(draw() * 8)]
    requested_gib = core_gib * (cores if kind in ("mem", "vmem") else 1)
    nodes_value = f"{node_count}:ppn={ppn}"
    advised_gib = 2 * requested_gib if verdict in EXCEEDED_VERDICTS else -(-requested_gib // 2)
    advised = verdict in EXCEEDED_VERDICTS or verdict == "asked_too_much"
    advice = f'"{kind or "mem"}={advised_gib}gb"' if advised else "null"
    next_request = format_request(kind or "mem", advised_gib, nodes_value) if advised else "null"
    change = (
        f'{{"name":"{kind or "mem"}","value":"{advised_gib}gb","old_value":null,"line":3}}'
        * advised
    )
    used = {"asked_too_much": 0.4 * draw(), "used_too_much": 1 + draw() / 2}.get(verdict)
    node_bytes = int((used or 0.5 + 0.3 * draw()) * core_gib * GIB * ppn) + MIB

    account = f'"project{user % 70}"' if user % 5 else "null"
    job = (
        f'{{"format":1,"node_count":{node_count},"job_id":"{job_id}",'
        f'"job_name":{rng.choice(QUOTED_NAMES)}-{int(draw() * 300)}","user":"user{user}",'
        f'"group":"lab{user % 40}","queue":"{rng.choice(QUEUES)}","account":{account},'
        f'"run_id":"{job_id}+{start}","scheduler":"torque","standalone":false,"interactive":false,'
        f'"version":"0.1.0","start_time":"{format_timestamp(start)}","end_time":"{format_timestamp(end)}",'
        f'"walltime_s":{walltime},"cores":{cores},'
        f'"request":{format_request(kind, requested_gib, nodes_value)},"problem_size":null'
    )
    outcome = (
        f'"exit_status":{EXIT_STATUS.get(verdict, 0)},"verdict":"{verdict}",'
        f'"explanation":["It used {node_bytes // MIB} MiB of the {requested_gib} GiB that it asked '
        f'for."],"suggested_request":{advice},"recommended_request":{next_request},'
        f'"suggested_queue":null,"suggested_changes":[{change}],{ENFORCEMENT},'
        f'"queue_defaults":null,"notes":[{NOTE if draw() < 0.1 else ""}],'
        f'"scheduler_mem_bytes":{node_bytes * node_count}'
    )
    limit = requested_gib * GIB if kind == "pvmem" else "null"
    lines = []
    for index, node in enumerate(nodes):
        peak = None if verdict == "unmeasured" else int(node_bytes * (1 - 0.1 * draw()))
        use = format_usage_fields(peak, ppn, walltime, at_least=peak is not None and draw() < 0.005)
        line = (
            f'{job},"node":"{node}","role":"{"sister" if index else "first"}","node_cores":{ppn},'
            f'"node_mem_bytes":null,"limits":{{"address_space_bytes":{limit},"data_bytes":null}},'
            f'{use},"interval_s":0.1,{MACHINE},{NO_OUTCOME if index else outcome}}}\n'
        )
        lines.append((node, line))
    return lines


def generate_varied_lines(seed: int, day_count: int) -> Iterator[tuple[str, str]]:
    """Yields lines indefinitely, including reruns and duplicate, missing and truncated lines."""
    rng = random.Random(seed)
    for number in range(seed * 10**7, (seed + 1) * 10**7):
        for rerun in range(2 if rng.random() < 0.01 else 1):
            for node, line in generate_run_lines(rng, number, rerun, day_count):
                fault_draw = rng.random()
                if fault_draw < 0.005:
                    yield node, line
                if fault_draw > 0.9999:
                    # Inside a string: after a tear between values, DuckDB loses the next line too.
                    yield node, line[: line.index(".head")] + "\n"
                elif fault_draw < 0.998:
                    yield node, line


def write_ledgers(directory: Path, line_count: int, seed: int = 1, day_count: int = 31) -> None:
    """Adds `line_count` lines to the nodes' ledgers. Several processes may do so at once."""
    directory.mkdir(exist_ok=True)
    source = generate_varied_lines(seed, day_count)
    for start in range(0, line_count, 20_000):
        batch: dict[str, list[str]] = {}
        for _ in range(min(20_000, line_count - start)):
            node, line = next(source)
            batch.setdefault(node, []).append(line)
        for node, texts in batch.items():
            with open(directory / f"{node}-2026-12.jsonl", "ab", buffering=0) as ledger:
                ledger.write("".join(texts).encode())


def convert_line_to_record(line: dict[str, Any], rows: int = 20) -> str:
    """A one-node job's ledger line as the record that its user gets."""
    record = dict(line)
    node = {name: record.pop(f"node_{name}") for name in ("cores", "mem_bytes")}
    node |= {name: record.pop(name) for name in ("oom_kill", "policy_breach", "machine")}
    node |= {name: value for name, value in record.items() if "peak" in name or name == "limits"}
    node |= {"name": record.pop("node"), "heard": True, "interval_s": record.pop("interval_s")}
    del record["role"]
    peak = record["peak_rss_bytes"] or 0
    node["programs"] = [
        {"name": name, "processes": 1, "largest_rss_bytes": size, "largest_vmem_bytes": 2 * size}
        for name, size in [("R", peak), ("bash", 4 * MIB)]
    ]
    sizes = [peak * (row + 1) // rows for row in range(rows)]
    timeline = {
        "elapsed_s": list(range(rows)),
        "rss_bytes": sizes,
        "swap_bytes": [0] * rows,
        "largest_vmem_bytes": sizes,
        "processes": [2] * rows,
    }
    text = json.dumps(record | {"nodes": [node | {"timeline": None}]}, indent=2)
    return text.replace('"timeline": null', f'"timeline": {json.dumps(timeline)}') + "\n"


def write_records(directory: Path, count: int) -> None:
    directory.mkdir()
    rng = random.Random(count)
    for number in range(count):
        while len(lines := generate_run_lines(rng, number, 0)) > 1:
            pass
        (directory / f"pbsmem-{number}.json").write_text(
            convert_line_to_record(json.loads(lines[0][1]))
        )


def write_accounting_log(path: Path, record_count: int) -> None:
    """Writes Torque's end records for jobs like those of the ledgers."""
    rng = random.Random(record_count)
    draw = rng.random
    with path.open("w") as log:
        for number in range(record_count):
            user, ppn = int(USER_COUNT * draw() ** 3), rng.choice([1, 1, 1, 2, 4, 8, 16, 32])
            node_count, first_node = 1 if draw() < 0.94 else 2, int(draw() * NODE_COUNT)
            hosts = "+".join(f"node{first_node + i:03}/0-{ppn - 1}" for i in range(node_count))
            walltime, end = int(10 ** (1 + 4 * draw())), PERIOD_END - int(draw() * 31 * 86400)
            start, used_kib = end - walltime, int(draw() * ppn * (4 << 20))
            log.write(
                f"12/31/2026 04:14:20;E;{number}.head;user=user{user} group=lab{user % 40} "
                f"jobname=fit-{int(draw() * 300)} queue={rng.choice(QUEUES)} ctime={start} "
                f"qtime={start} etime={start} start_count=1 start={start} owner=user{user}@head "
                f"exec_host={hosts} Resource_List.nodes={node_count}:ppn={ppn} "
                f"Resource_List.mem={4 * ppn}gb Resource_List.walltime=48:00:00 "
                f"Resource_List.nodect={node_count} Resource_List.neednodes={node_count}:ppn={ppn} "
                f"session=136 total_execution_slots={node_count * ppn} "
                f"unique_node_count={node_count} end={end} Exit_status={int(draw() < 0.1)} "
                f"resources_used.cput={walltime} resources_used.vmem={2 * used_kib}kb "
                f"resources_used.walltime={walltime // 3600:02}:{walltime // 60 % 60:02}:"
                f"{walltime % 60:02} resources_used.mem={used_kib}kb resources_used.energy_used=0\n"
            )
