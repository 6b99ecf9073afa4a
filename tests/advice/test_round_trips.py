"""The advice works: a real program that is run again with the suggested request succeeds."""

import functools
from concurrent.futures import Future
from pathlib import Path

import pytest
from sizing import COMMANDS, MIB, RunResult, run_with_request

parametrize_by_program = pytest.mark.parametrize("name", COMMANDS)


@functools.cache
def run_without_request(name: str, program_directory: Path) -> RunResult:
    result = run_with_request(COMMANDS[name], {}, program_directory)
    assert result.is_finished, result.output
    return result


@parametrize_by_program
def test_suggestion_for_job_without_request_succeeds(name: str, program_directory: Path) -> None:
    retry = run_with_request(
        COMMANDS[name],
        run_without_request(name, program_directory).merge_suggested_request(),
        program_directory,
    )
    assert retry.is_finished and retry.record["verdict"] == "fit", retry.output


@parametrize_by_program
@pytest.mark.parametrize(
    ("resource", "peak_field"),
    [("pvmem", "peak_process_vmem_bytes"), ("mem", "peak_process_data_bytes")],
)
def test_quarter_sized_request_converges_in_three_retries(
    name: str, resource: str, peak_field: str, program_directory: Path
) -> None:
    quarter = run_without_request(name, program_directory).record[peak_field] // 4
    runs = [run_with_request(COMMANDS[name], {resource: f"{quarter // MIB}mb"}, program_directory)]
    assert not runs[0].is_finished
    while not runs[-1].is_finished and len(runs) <= 3:
        # mclapply hides its workers' errors, so the verdict may not be limit_hit.
        assert runs[-1].record["verdict"] == "limit_hit" or name == "mclapply", runs[-1].output
        runs.append(
            run_with_request(COMMANDS[name], runs[-1].merge_suggested_request(), program_directory)
        )
    assert runs[-1].is_finished, [attempt.request for attempt in runs]


@parametrize_by_program
def test_reduced_request_succeeds_on_first_retry(
    name: str, oversized_runs: dict[str, Future], program_directory: Path
) -> None:
    first = oversized_runs[name].result()
    assert first.is_finished and first.record["verdict"] == "asked_too_much", first.output
    retry = run_with_request(COMMANDS[name], first.merge_suggested_request(), program_directory)
    assert retry.record["request"]["mem_bytes"] <= 2048 * MIB
    assert retry.is_finished and retry.record["verdict"] == "fit", retry.output
