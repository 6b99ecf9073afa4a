"""Failures that users have reported, reproduced with the real programs. Model-labelled.

pytest tests/bench/cause_reports.py -s; needs cause_corpus.py's programs, and snakemake,
r-cran-rcpp, rna-star, nwchem, python3-petsc4py-real, python3-torch, DuckDB, and OpenBLAS as the
default BLAS. A case in EXTERNAL_CASES runs only if its environment variable is set.
"""

import os
import time
from dataclasses import replace
from pathlib import Path

import pytest
from cause_corpus import (
    JAVA,
    PYTHON,
    BenchmarkCase,
    check_verdict,
    create_input_directory,  # noqa: F401
    run_script,
)
from harness.cluster import Cluster
from monitors import read_cpu_seconds

WRITE_READS = (
    "head -c 20000 $D/ref.fa >ref.fa; echo >>ref.fa; "
    "tail -1 ref.fa | fold -100 | awk '{print \">r\" NR; print}' >reads.fa"
)
BWA_INDEX = f"{WRITE_READS}; bwa index ref.fa"
NWCHEM_INPUT = """start water
memory stack 1 mb heap 20 mb global 50 mb
geometry; O 0 0 0; H 0 0 1; H 0 1 0; end
basis; * library cc-pvqz; end
task scf"""
# Installs the runtime's SIGSEGV handler, as a main program from Intel's compiler does.
INTEL_MAIN = """void for_rtl_init_(int*, char**);
int main(int n, char** argv) { for_rtl_init_(&n, argv); volatile char a[n << 25]; *a = 1; }"""
DATA_LOADER = """import torch
list(torch.utils.data.DataLoader([torch.ones(1 << 22)] * 2, num_workers=1))"""

CASES = {
    "petsc": BenchmarkCase(
        f"""export PYTHONPATH=$(echo /usr/lib/petscdir/*/*-real/lib/python3/dist-packages)
{PYTHON} 'from petsc4py import PETSc; PETSc.Vec().createSeq(2 * 10**8)'""",
        "pvmem=1500mb",
        "limit_hit",
        "1.5 GiB",
    ),
    "snakemake": BenchmarkCase(
        """echo 'x <- numeric(2e8)' >fit.R
printf 'rule fit:\\n  output: "out"\\n  shell: "Rscript fit.R"\\n' >Snakefile
HOME=$PWD snakemake -c1""",
        "pvmem=1gb",
        "limit_hit",
        "Out of memory: R reached",
    ),
    "rcpp": BenchmarkCase(
        """cat >fit.R <<'END'
Rcpp::cppFunction("int fit(int n) { return std::vector<double>(n).size(); }")
fit(2e8)
END
Rscript fit.R""",
        "pvmem=1gb",
        "limit_hit",
        "Out of memory: R reached",
    ),
    "bwa_samtools_pipeline": BenchmarkCase(
        f"{BWA_INDEX}; bwa mem ref.fa reads.fa | samtools sort -m 1G -o out.bam",
        "pvmem=600mb",
        "limit_hit",
        "Out of memory: samtools reached",
    ),
    # Debian's bwa does not report the failed calloc of nearly 2^64 bytes.
    "bwa_corrupt_index": BenchmarkCase(
        f"{BWA_INDEX}; : >ref.fa.bwt; bwa mem ref.fa reads.fa", "pvmem=1gb", "failed_other"
    ),
    "duckdb": BenchmarkCase(
        "duckdb -c 'set threads=1; select len(list(i)) from range(100000000) t(i)'",
        "pvmem=400mb",
        "limit_hit",
        "duckdb",
    ),
    "java_parallel_collector": BenchmarkCase(
        f"{JAVA} -XX:+UseParallelGC -Xmx32g Grow heap 1", "pvmem=33gb", "limit_hit", "java"
    ),
    "zstd": BenchmarkCase("zstd --long=30 -19 <$D/zeros >out", "pvmem=200mb", "limit_hit", "zstd"),
    "r_skips_step": BenchmarkCase(
        "Rscript -e 'x <- tryCatch(dist(1:40000), error = function(e) NULL)'",
        "pvmem=4gb",
        "fit",
        "6.0 GiB",
        True,
    ),
    "compiler_warning": BenchmarkCase(
        """echo '#include <new>
void f() { try {} catch (std::bad_alloc e) {} }' >a.cpp
g++ -Wall -c a.cpp; Rscript -e 'read.csv("no")'""",
        "pvmem=1gb",
        "failed_other",
    ),
    "locked_memory": BenchmarkCase(
        f"""ulimit -l 64; {PYTHON} 'import ctypes
libc = ctypes.CDLL(None)
if libc.mlock(ctypes.create_string_buffer(1 << 20), 1 << 20): libc.perror(b"mlock"); exit(1)'""",
        "pvmem=1gb",
        "failed_other",
        "locked-memory limit",
    ),
    "star_sort_limit": BenchmarkCase(
        f"""{WRITE_READS}; mkdir index
STAR --runMode genomeGenerate --genomeDir index --genomeFastaFiles ref.fa --genomeSAindexNbases 5
STAR --genomeDir index --readFilesIn reads.fa --outSAMtype BAM SortedByCoordinate \\
  --limitBAMsortRAM 100""",
        "pvmem=4gb",
        "failed_other",
        "its own memory setting",
    ),
    "nwchem_memory_directive": BenchmarkCase(
        f"echo '{NWCHEM_INPUT}' >water.nw; nwchem water.nw",
        "pvmem=4gb",
        "failed_other",
        "own memory setting",
    ),
}
# By the variable that holds a path: bwa built from its authors' source, the directory of Intel's
# libifcore, and a Python that has TensorFlow.
EXTERNAL_CASES = {
    "UPSTREAM_BWA": BenchmarkCase(
        f"{BWA_INDEX}; : >ref.fa.bwt; $P mem ref.fa reads.fa",
        "pvmem=1gb",
        "failed_other",
        "No machine has that",
    ),
    "INTEL_FORTRAN_LIBRARIES": BenchmarkCase(
        f"echo '{INTEL_MAIN}' >a.c; gcc a.c -L$P -Wl,-rpath,$P -lifcore; ./a.out",
        "pvmem=1gb",
        "failed_other",
        "ulimit -s",
    ),
    "TENSORFLOW_PYTHON": BenchmarkCase(
        "$P -c 'import tensorflow; tensorflow.ones((30000, 30000))'",
        "pvmem=4gb",
        "limit_hit",
        "3.4 GiB",
    ),
}
SHM_SCRIPTS = {
    "pytorch": f"{PYTHON} '{DATA_LOADER}'",
    "shared_memory": f"""{PYTHON} 'from multiprocessing.shared_memory import SharedMemory
block = SharedMemory(create=True, size=1 << 24); block.buf[:] = bytes(1 << 24)'""",
}


@pytest.mark.parametrize("variable", EXTERNAL_CASES)
def test_external_program(cluster: Cluster, input_directory: Path, variable: str) -> None:
    path = os.environ.get(variable) or pytest.skip(f"needs ${variable}")
    case = EXTERNAL_CASES[variable]
    check_verdict(cluster, input_directory, replace(case, script=f"P={path}; {case.script}"))


@pytest.mark.parametrize("name", SHM_SCRIPTS)
def test_full_shm_is_named(cluster: Cluster, input_directory: Path, name: str) -> None:
    cluster.node.run_command("mount", "-t", "tmpfs", "-o", "size=4m", "shm", "/dev/shm")
    case = BenchmarkCase(SHM_SCRIPTS[name], "pvmem=4gb", "failed_other", "/dev/shm, which holds")
    check_verdict(cluster, input_directory, case)


@pytest.mark.parametrize("name", CASES)
def test_verdict_matches_label(cluster: Cluster, input_directory: Path, name: str) -> None:
    check_verdict(cluster, input_directory, CASES[name])


def test_corrupt_length_in_bwa_index(cluster: Cluster, input_directory: Path) -> None:
    corrupt = "sed -i '1s/^[0-9]*/&00000000000/' ref.fa.ann ref.fa.amb"
    script = f"{BWA_INDEX}; {corrupt}; bwa mem ref.fa reads.fa"
    job = run_script(cluster, input_directory, script, "pvmem=1gb")
    assert "No machine has that" in job.report and job.record["suggested_request"] is None


def test_openblas_retry_loop_is_reported_at_low_cost(cluster: Cluster) -> None:
    window_s = 10
    source = "big <- numeric(2.17e8); x <- matrix(runif(1e6), 1e3); file.create('up'); x %*% x"
    job = cluster.submit_job(f'Rscript -e "{source}"', resources="pvmem=2gb")
    job.wait_for_marker("up")
    time.sleep(3)
    sampler_pids = cluster.node.get_sampler_pids()
    start_cpu_s = read_cpu_seconds(*sampler_pids)
    time.sleep(window_s)
    core_share = (read_cpu_seconds(*sampler_pids) - start_cpu_s) / window_s
    job.delete_job()
    record = job.wait_for_completion().record
    print(f"\n{core_share:.2%} of a core: {record['explanation']}")
    assert record["verdict"] == "limit_hit" and "stalled" in job.report
    assert core_share < 0.01
