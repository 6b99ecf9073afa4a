"""For each view of `pbsmem summary`, the SQL with which DuckDB computes the same table."""

import re
from dataclasses import dataclass
from pathlib import Path

from summary_data import VERDICTS

MANUAL = Path(__file__).resolve().parents[2] / "docs/summary.md"
WHAT_IF_CONFIG = "policy = kill\nram_per_core = 2gb\n[queue.himem]\nram_per_core = 16gb\n"

# Every exported column but the suggestions, died_tasks, suspect and the other values of
# ram_per_core. DuckDB parses only the fields that a view uses.
COMMON_TABLES = """
WITH lines AS (
  SELECT run_id, node, any_value(job_id) AS job_id, any_value(job_name) AS job_name,
         any_value("user") AS "user", any_value(queue) AS queue, any_value(account) AS account,
         max(verdict) AS verdict, max(exit_status) AS exit_status, max(end_time) AS end_time,
         max(suggested_request) AS suggested_request, max(node_count) AS node_count,
         max(walltime_s) AS walltime_s, max(cores) AS cores, max(node_cores) AS node_cores,
         max(peak_rss_bytes) AS peak, max(peak_held_bytes) AS held,
         bool_or(peak_is_lower_bound) AS at_least, bool_or(interactive) AS interactive,
         bool_or(policy_breach IS NOT NULL) AS breach,
         bool_or(list_has_any([note.code FOR note IN notes],
                              ['allocation_refused', 'possible_refusal'])) AS refused,
         bool_or(coalesce(queue_defaults.mem_bytes, queue_defaults.pmem_bytes) > 0) AS is_default,
         max(greatest(peak_process_vmem_bytes / request.pvmem_bytes,
                      peak_summed_vmem_bytes * cores / node_cores / request.vmem_bytes))
           AS cap_share,
         max(coalesce(request.mem_bytes, request.pmem_bytes * cores)) AS requested
  FROM read_json('*/*.jsonl', format = 'newline_delimited', ignore_errors = true, columns = {
    run_id: 'VARCHAR', node: 'VARCHAR', job_id: 'VARCHAR', job_name: 'VARCHAR', "user": 'VARCHAR',
    queue: 'VARCHAR', account: 'VARCHAR', verdict: 'VARCHAR', exit_status: 'INT',
    end_time: 'VARCHAR', suggested_request: 'VARCHAR', node_count: 'INT', cores: 'INT',
    node_cores: 'INT', walltime_s: 'DOUBLE', peak_rss_bytes: 'BIGINT', peak_held_bytes: 'BIGINT',
    peak_process_vmem_bytes: 'BIGINT', peak_summed_vmem_bytes: 'BIGINT', interactive: 'BOOL',
    peak_is_lower_bound: 'BOOL', policy_breach: 'STRUCT(killed BOOL)',
    notes: 'STRUCT(code VARCHAR)[]', queue_defaults: 'STRUCT(mem_bytes BIGINT, pmem_bytes BIGINT)',
    request: 'STRUCT(mem_bytes BIGINT, pmem_bytes BIGINT, vmem_bytes BIGINT, pvmem_bytes BIGINT)'})
  WHERE run_id IS NOT NULL GROUP BY run_id, node
), runs AS (
  SELECT run_id, any_value(job_id) AS job_id, any_value(job_name) AS job_name,
         any_value("user") AS "user", any_value(queue) AS queue, any_value(account) AS account,
         max(verdict) AS verdict, max(exit_status) AS exit_status, max(end_time) AS end_time,
         max(suggested_request) AS suggested_request, max(node_count) AS node_count,
         max(walltime_s) AS walltime_s, max(cores) AS cores, max(requested) AS requested,
         sum(peak)::BIGINT AS peak, sum(greatest(peak, held))::BIGINT AS used,
         max(held / node_cores) AS held_per_core, max(cap_share) AS cap_share,
         count(peak) > 0 AND (count(peak) < max(node_count) OR bool_or(at_least)) AS at_least,
         bool_or(interactive) AS interactive, bool_or(breach) AS breach,
         bool_or(refused) AS refused, bool_or(is_default) AS is_default
  FROM lines GROUP BY run_id
), node_runs AS (
  SELECT node, peak, greatest(peak, held) AS used, at_least, walltime_s, cap_share, breach,
         interactive, requested * node_cores / cores AS requested,
         max(verdict) OVER run AS verdict, max(exit_status) OVER run AS exit_status,
         bool_or(refused) OVER run AS refused, bool_or(is_default) OVER run AS is_default
  FROM lines WINDOW run AS (PARTITION BY run_id)
)
"""
DIED = "verdict IN ('limit_hit', 'oom_killed', 'scheduler_killed', 'policy_killed')"
CANCELLED = f"exit_status IN (143, 271) AND NOT {DIED}"
FAILED = f"{DIED} OR (exit_status != 0 OR verdict = 'failed_other') AND NOT ({CANCELLED})"
WEIGHT = "CASE WHEN peak IS NOT NULL AND NOT at_least THEN walltime_s / 3600 / 2 ** 30 END"
UNUSED = f"(requested - if({DIED} OR refused, requested, least(requested, used))) * {WEIGHT}"
VERDICT_COUNTS = ", ".join(
    f"count(*) FILTER (verdict = '{verdict}') AS verdict_{verdict}"
    for verdict in sorted(set(VERDICTS))
)
STATISTICS = f"""count(*) AS jobs, count(*) - count(peak) AS unmeasured,
  count(*) FILTER (at_least) AS lower_bound, quantile_disc(peak, 0.5) AS peak_rss_p50_bytes,
  quantile_disc(peak, 0.95) AS peak_rss_p95_bytes, max(peak) AS peak_rss_max_bytes,
  sum(requested * {WEIGHT}) FILTER (is_default IS NOT TRUE) AS requested_gib_hours,
  sum({UNUSED}) FILTER (is_default IS NOT TRUE) AS unused_gib_hours,
  unused_gib_hours / requested_gib_hours AS unused_share,
  count({UNUSED}) FILTER (is_default) AS default_jobs,
  sum(requested * {WEIGHT}) FILTER (is_default) AS default_gib_hours,
  sum({UNUSED}) FILTER (is_default) AS default_unused_gib_hours,
  count(cap_share) AS capped_jobs, quantile_disc(cap_share, 0.5) AS cap_used_share,
  count(*) FILTER ({DIED}) AS died_of_memory, count(*) FILTER ({FAILED}) AS failed,
  failed / jobs AS failed_share, count(*) FILTER ({CANCELLED}) AS cancelled,
  count(*) FILTER (interactive AND exit_status IN (0, 265)) AS interactive,
  count(*) FILTER (verdict IS NOT NULL AND exit_status IS NULL) AS no_epilogue,
  count(*) FILTER (breach) AS breaches, {VERDICT_COUNTS}"""
TASK_SUFFIX = r"'-' || regexp_extract(job_id, '\[(\d+)\]', 1)"
NAME = f"""CASE WHEN ends_with(job_name, {TASK_SUFFIX})
  THEN job_name[:-length({TASK_SUFFIX}) - 1] ELSE job_name END"""
ARRAY = r"regexp_replace(job_id, '\[\d+\]', '[]')"
WOULD_KILL = (
    "walltime_s >= 10 AND held_per_core > 2 ** (CASE queue WHEN 'himem' THEN 34 ELSE 31 END)"
)
JOB_LIST = f"""SELECT job_id, run_id, job_name, "user", queue, node_count, end_time, walltime_s,
  peak AS peak_rss_bytes, at_least AS peak_is_lower_bound, requested AS requested_bytes,
  if(is_default, NULL, {UNUSED}) AS unused_gib_hours, cap_share AS cap_used_share, breach,
  if(is_default, {UNUSED}, NULL) AS default_unused_gib_hours, exit_status,
  verdict, suggested_request FROM runs ORDER BY unused_gib_hours DESC, job_id"""


@dataclass(frozen=True)
class SummaryView:
    arguments: str
    query: str = ""
    output_format: str = "csv"
    remark: str = ""
    paths: str = "."

    def get_label(self, input_name: str) -> str:
        return f"{input_name} {self.output_format} {self.arguments} {self.remark}".rstrip()


def make_group_select(key: str, table: str = "runs", extra_columns: str = "") -> str:
    return (
        f"(SELECT {key} AS key, {STATISTICS}{extra_columns} FROM {table}"
        " GROUP BY key ORDER BY unused_gib_hours DESC, key)"
    )


def make_group_query(key: str, table: str = "runs", extra_columns: str = "") -> str:
    return COMMON_TABLES + make_group_select(key, table, extra_columns)


def filter_lines(query: str, condition: str) -> str:
    """Applies `condition` while the files are scanned, which is DuckDB's fastest plan."""
    return query.replace("WHERE run_id IS NOT NULL", f"WHERE run_id IS NOT NULL AND {condition}")


def read_manual_query(reads_records: bool = False) -> str:
    """The main columns by user, as docs/summary.md gives it."""
    query: str = re.findall(r"```sql\n(.*?);\n```", MANUAL.read_text(), re.DOTALL)[0]
    if reads_records:
        # These are one-node jobs, so the top-level fields have all that the query needs.
        query = query.replace("*/*.jsonl", "*/pbsmem-*.json").replace("ignore_errors = true, ", "")
        query = query.replace("newline_delimited", "unstructured")
    return query


def list_views() -> list[SummaryView]:
    kill_columns = f""", count(*) FILTER ({WOULD_KILL}) AS would_kill,
      coalesce(sum(cores * walltime_s / 3600) FILTER ({WOULD_KILL}), 0) AS would_kill_core_hours"""
    by_user = make_group_query('"user"')
    user_and_name = f""""user" || '/' || {NAME}"""
    # The page's tables, without its charts and its comparison of periods.
    page_selects = [make_group_select(key) for key in ('"user"', "queue", "account")] + [
        make_group_select("node", "node_runs"),
        f"(FROM {make_group_select(user_and_name)} QUALIFY row_number() OVER"
        " (PARTITION BY split_part(key, '/', 1) ORDER BY unused_gib_hours DESC) <= 20)",
    ]
    return [
        SummaryView("--by user", read_manual_query(), remark="(main columns)"),
        SummaryView("--by user", by_user),
        SummaryView("--by queue", make_group_query("queue")),
        SummaryView("--by account", make_group_query("account")),
        SummaryView("--by month", make_group_query("end_time[:7]")),
        SummaryView("--by node", make_group_query("node", "node_runs")),
        SummaryView("--by name", make_group_query(NAME)),
        SummaryView("--by user,name", make_group_query(user_and_name)),
        SummaryView("--by array", make_group_query(ARRAY)),
        SummaryView("--jobs", COMMON_TABLES + JOB_LIST),
        SummaryView(
            "--what-if ../what-if.conf", make_group_query('"user"', extra_columns=kill_columns)
        ),
        SummaryView("--user user7", filter_lines(by_user, """"user" = 'user7'""")),
        SummaryView(
            "--queue batch --since 2026-12-15",
            filter_lines(by_user, "queue = 'batch' AND end_time >= '2026-12-15'"),
        ),
        SummaryView("--jobs", COMMON_TABLES + JOB_LIST, "json"),
        SummaryView("--jobs", COMMON_TABLES + JOB_LIST, "table"),
        SummaryView("--by user,name", make_group_query(user_and_name), "table"),
        SummaryView("--by user", COMMON_TABLES + " UNION ALL ".join(page_selects), "html"),
    ]
