"""Real programs through the hooks, half of them refused memory. The labels are model-written.

pytest tests/bench/cause_corpus.py -s; needs samtools, bwa, bowtie2, octave, openmpi-bin,
golang-go, Node.js, R, Java, NumPy and gfortran.
"""

import random
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.checks import MIB
from harness.cluster import Cluster
from harness.installation import SCRATCH_DIRECTORY
from harness.job import Job

SOURCES = {
    "Grow.java": """public class Grow { public static void main(String[] a) throws Exception {
        var kept = new java.util.ArrayList<Object>();
        for (int i = 0; i < Integer.parseInt(a[1]); i++) kept.add(
            a[0].equals("heap") ? new byte[1 << 20] : java.nio.ByteBuffer.allocateDirect(1 << 20));
        if (a.length > 2) new java.io.FileReader(a[2]); } }""",
    "grow.go": """package main
        import ("os"; "strconv")
        func main() { n, _ := strconv.Atoi(os.Args[1]); var kept [][]byte
            for i := 0; i < n; i++ { kept = append(kept, make([]byte, 64<<20)) }
            if len(os.Args) > 2 { println(kept[n][0]) } }""",
    "grid.f90": """program grid
        real(8), allocatable :: a(:); allocate(a(60000000)); a(1) = 1; print *, a(1)
        end""",
    "local.f90": """program local
        call fill(4000000)
        contains
        subroutine fill(n); real(8) :: a(n); call random_number(a); print *, sum(a); end subroutine
        end""",
    "fallback.c": """#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main(int argc, char** argv) { size_t size = 2UL << 30; char* buffer = malloc(size);
            if (!buffer) buffer = malloc(size = 50 << 20);
            if (argc > 1) { if (!fopen(argv[1], "r")) perror(argv[1]); }
            else { usleep(100000); memset(buffer, 1, size); }
            return 2; }""",
}
BUILDS = [
    "gcc fallback.c -o fallback",
    "javac Grow.java",
    "go build -o grow grow.go",
    "gfortran grid.f90 -o grid",
    "gfortran -fstack-arrays local.f90 -o local",
    "head -c 50M /dev/zero >zeros; seq 200000 >numbers",
]
PYTHON = "/usr/bin/python3 -c"
OCTAVE = "octave-cli -qf --eval"
MPIRUN = "mpirun --oversubscribe --mca btl self,vader -np 2"
JAVA = "java -cp $D"


@dataclass(frozen=True)
class BenchmarkCase:
    script: str
    resources: str
    verdict: str
    expected_text: str = ""
    has_refusal_note: bool = False


REFUSED_CASES = {
    "r_matrix": BenchmarkCase(
        "Rscript -e 'm <- matrix(0, 9000, 9000)'", "pvmem=500mb", "limit_hit", "R "
    ),
    "r_silenced": BenchmarkCase(
        "Rscript -e 'outer(1:9e3, 1:9e3)' 2>/dev/null", "pvmem=500mb", "limit_hit"
    ),
    "r_data_limit": BenchmarkCase(
        "Rscript -e 'x <- numeric(5e7)'; true", "mem=300mb", "limit_hit", "mem="
    ),
    "r_growing_list": BenchmarkCase(
        "Rscript -e 'l <- list(); for (i in 1:900) l[[i]] <- numeric(1e5)'",
        "pvmem=400mb",
        "limit_hit",
    ),
    "r_mclapply": BenchmarkCase(
        "Rscript -e 'x <- parallel::mclapply(1:2, function(i) numeric(1e8), mc.cores=2)'",
        "pvmem=500mb",
        "limit_hit",
    ),
    "python_list": BenchmarkCase(
        f"{PYTHON} 'x = [str(i) for i in range(10**7)]'", "pvmem=100mb", "limit_hit"
    ),
    "python_pool": BenchmarkCase(
        f"{PYTHON} 'import multiprocessing as m; m.Pool(2).map(bytearray, [2**30] * 2)'",
        "pvmem=600mb",
        "limit_hit",
    ),
    "python_threads": BenchmarkCase(
        f"""{PYTHON} 'import threading as t, time
for _ in range(60): t.Thread(target=time.sleep, args=[0.5]).start()'""",
        "pvmem=200mb",
        "limit_hit",
    ),
    "numpy": BenchmarkCase(
        f"{PYTHON} 'import numpy; numpy.ones((9000, 9000))'", "pvmem=400mb", "limit_hit"
    ),
    "java_reservation": BenchmarkCase(
        f"{JAVA} -Xmx4g Grow heap 1", "pvmem=3gb", "limit_hit", "java"
    ),
    "java_silenced": BenchmarkCase(
        f"{JAVA} Grow heap 1 &>/dev/null", "pvmem=1500mb", "limit_hit", "java"
    ),
    "java_data_limit": BenchmarkCase(
        f"{JAVA} -Xmx1g Grow heap 600", "mem=400mb", "limit_hit", "java"
    ),
    "octave": BenchmarkCase(f"{OCTAVE} 'a = ones(12000);'", "pvmem=800mb", "limit_hit", "octave"),
    "samtools_sort": BenchmarkCase(
        "samtools sort -m 1G $D/reads.sam -o out.bam", "pvmem=500mb", "limit_hit", "samtools"
    ),
    "bwa_index": BenchmarkCase("bwa index -p ref $D/ref.fa", "pvmem=12mb", "limit_hit", "bwa"),
    "bowtie2_build": BenchmarkCase(
        "bowtie2-build -q $D/ref.fa ref", "pvmem=60mb", "limit_hit", "bowtie2"
    ),
    "mpi_rank": BenchmarkCase(f"{MPIRUN} $D/grid", "pvmem=400mb", "limit_hit", "grid"),
    "go_growth": BenchmarkCase("$D/grow 40", "pvmem=2gb", "limit_hit", "grow"),
    "go_startup": BenchmarkCase("$D/grow 1", "pvmem=300mb", "limit_hit", "grow"),
    "node_buffer": BenchmarkCase("node -e 'Buffer.alloc(2e9)'", "pvmem=2gb", "limit_hit"),
    "node_startup": BenchmarkCase("node -e 1", "pvmem=300mb", "limit_hit"),
    "zstd": BenchmarkCase(
        "zstd --ultra -22 --long=30 <$D/zeros >out", "pvmem=300mb", "limit_hit", "zstd"
    ),
    "perl": BenchmarkCase(
        "perl -e 'push @a, 1 x 1e6 for 1..400'", "pvmem=200mb", "limit_hit", "perl"
    ),
}
OTHER_CASES = {
    "r_missing_file": BenchmarkCase("Rscript -e 'read.csv(\"no\")'", "pvmem=1gb", "failed_other"),
    "r_quotes_error": BenchmarkCase(
        "Rscript -e 'stop(\"cannot allocate vector of size 2.0 Gb\")'", "pvmem=1gb", "failed_other"
    ),
    "r_worker_bug": BenchmarkCase(
        "Rscript -e 'x <- parallel::mclapply(1:2, function(i) stop(1), mc.cores=2)'",
        "pvmem=1gb",
        "failed_other",
    ),
    "r_vector_cap": BenchmarkCase(
        "R_MAX_VSIZE=100M Rscript -e 'numeric(5e7)'", "pvmem=2gb", "failed_other", "R_MAX_VSIZE"
    ),
    "r_recovers": BenchmarkCase(
        "Rscript -e 'try(numeric(2e8)); 1'", "pvmem=1gb", "fit", "1.5 GiB", True
    ),
    "python_raises": BenchmarkCase(f"{PYTHON} 'raise MemoryError'", "pvmem=1gb", "failed_other"),
    "python_recovers_then_fails": BenchmarkCase(
        f"""{PYTHON} 'import time
try: bytearray(2**31)
except MemoryError: time.sleep(4)
open("no")'""",
        "pvmem=1gb",
        "failed_other",
        has_refusal_note=True,
    ),
    "c_recovers_then_fails_silently": BenchmarkCase(
        "$D/fallback", "pvmem=1gb", "failed_other", has_refusal_note=True
    ),
    "c_recovers_then_misses_file": BenchmarkCase(
        "$D/fallback no", "pvmem=1gb", "failed_other", has_refusal_note=True
    ),
    "python_null_pointer": BenchmarkCase(
        f"{PYTHON} 'import ctypes; ctypes.string_at(0)'", "pvmem=1gb", "failed_other", "SIGSEGV"
    ),
    "python_near_limit": BenchmarkCase(
        f"{PYTHON} 'x = bytearray(275 << 20); 1/0'", "pvmem=300mb", "failed_other"
    ),
    "java_heap": BenchmarkCase(
        f"{JAVA} -Xmx64m Grow heap 200", "pvmem=4gb", "failed_other", "-Xmx64m"
    ),
    "java_direct_cap": BenchmarkCase(
        f"{JAVA} -Xmx64m Grow direct 200", "pvmem=4gb", "failed_other"
    ),
    "java_missing_file": BenchmarkCase(f"{JAVA} Grow heap 1 no", "pvmem=4gb", "failed_other"),
    "java_succeeds": BenchmarkCase(f"{JAVA} Grow heap 10", "pvmem=4gb", "fit"),
    "octave_index": BenchmarkCase(f"{OCTAVE} 'a = 1; a(2, 2) + a(5)'", "pvmem=2gb", "failed_other"),
    "samtools_bad_input": BenchmarkCase("samtools sort $D/numbers", "pvmem=2gb", "failed_other"),
    # bwa does not check this allocation, and exits 0.
    "bwa_ignores_refusal": BenchmarkCase(
        "bwa index -p ref $D/ref.fa", "pvmem=20mb", "fit", "46 MiB", True
    ),
    "bwa_missing_index": BenchmarkCase("bwa mem no no.fq", "pvmem=500mb", "failed_other"),
    "mpi_missing_program": BenchmarkCase(f"{MPIRUN} ./no", "pvmem=1gb", "failed_other"),
    "go_panic": BenchmarkCase("$D/grow 1 panic", "pvmem=2gb", "failed_other"),
    "node_heap": BenchmarkCase(
        "node --max-old-space-size=32 -e 'a = []; for (;;) a.push({})'",
        "pvmem=4gb",
        "failed_other",
        "max-old-space-size",
    ),
    "node_exception": BenchmarkCase("node -e 'null.x'", "pvmem=2gb", "failed_other"),
    "fortran_stack": BenchmarkCase(
        "ulimit -s 8192; $D/local", "pvmem=1gb", "failed_other", "ulimit -s"
    ),
    "sort_probes": BenchmarkCase("cat $D/numbers | sort -S 1G >out", "pvmem=100mb", "fit"),
    "sort_then_failure": BenchmarkCase(
        "cat $D/numbers | sort -S 1G >out; ls no", "pvmem=100mb", "failed_other"
    ),
}
RESIZED_COMMANDS = [
    "Rscript -e 'm <- matrix(0, 7000, 7000)'",
    "Rscript -e 'l <- list(); for (i in 1:500) l[[i]] <- numeric(1e5)'",
    f"{PYTHON} 'import numpy; a = numpy.ones((5000, 5000)); b = a + a'",
    f"{OCTAVE} 'a = ones(8000);'",
    "samtools sort -m 500M $D/reads.sam -o out.bam",
    "$D/grid",
    "$D/grow 20",
    "perl -e 'push @a, 1 x 1e6 for 1..300'",
    f"{JAVA} -Xmx256m Grow heap 50",
]


@pytest.fixture(name="input_directory", scope="module")
def create_input_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=SCRATCH_DIRECTORY) as name:
        directory = Path(name)
        directory.chmod(0o755)
        for file_name, text in SOURCES.items():
            (directory / file_name).write_text(text + "\n")
        bases = "".join(random.Random(1).choices("ACGT", k=6_000_000))
        (directory / "ref.fa").write_text(f">c\n{bases}\n")
        reads = (f"r{i}\t0\tc\t{i + 1}\t60\t4M\t*\t0\t0\tACGT\t*\n" for i in range(1000))
        (directory / "reads.sam").write_text("@SQ\tSN:c\tLN:6000000\n" + "".join(reads))
        for command in BUILDS:
            subprocess.run(command, shell=True, cwd=directory, check=True)
        yield directory


def run_script(cluster: Cluster, directory: Path, script: str, resources: str) -> Job:
    node_directory = Path(shutil.which("node") or "/usr/bin/node").resolve().parent
    setup = f"D={directory}; PATH=$PATH:{node_directory}; ulimit -t 20"
    return cluster.run_job(f"{setup}\n{script}", resources=resources)


def check_verdict(cluster: Cluster, directory: Path, case: BenchmarkCase) -> None:
    job = run_script(cluster, directory, case.script, case.resources)
    is_refused = case.verdict == "limit_hit"
    record = job.record
    explanation = " ".join(record["explanation"])
    details = (explanation, record["nodes"][0]["allocation_failures"], job.stderr[-600:])
    print(f"\n{case.script}: {record['verdict']}, {record['suggested_request']}: {explanation}")
    assert record["verdict"] == case.verdict, details
    assert case.expected_text in explanation, details
    assert (record["suggested_request"] is not None) == is_refused, details
    assert explanation.startswith(("Out of memory", "Probably out of")) == is_refused, details
    codes = [note["code"] for note in record["notes"]]
    assert ("allocation_refused" in codes) == case.has_refusal_note, details


def check_resubmission_count(cluster: Cluster, input_directory: Path, commands: list[str]) -> None:
    counts = []
    for command in commands:
        unlimited = run_script(cluster, input_directory, command, "")
        resources = f"pvmem={unlimited.record['peak_process_vmem_bytes'] // 2 // MIB}mb"
        requests = [resources]
        while (job := run_script(cluster, input_directory, command, requests[-1])).status != 0:
            assert len(requests) < 5 and job.record["suggested_request"], job.stdout
            requests.append(re.findall(r"pvmem=\w+", job.record["suggested_request"])[0])
        print(f"\n{command}: {requests}")
        counts.append(len(requests) - 1)
    assert statistics.median(counts) <= 1


@pytest.mark.parametrize("name", REFUSED_CASES | OTHER_CASES)
def test_verdict_matches_label(cluster: Cluster, input_directory: Path, name: str) -> None:
    check_verdict(cluster, input_directory, (REFUSED_CASES | OTHER_CASES)[name])


def test_median_resubmission_count_from_half_required_memory(
    cluster: Cluster, input_directory: Path
) -> None:
    check_resubmission_count(cluster, input_directory, RESIZED_COMMANDS)
