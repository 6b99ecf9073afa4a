"""A second set of real programs, model-labelled before its first run.

pytest tests/bench/cause_holdout.py -s; needs cause_corpus.py's programs.
"""

from pathlib import Path

import pytest
from cause_corpus import (
    JAVA,
    MPIRUN,
    OCTAVE,
    PYTHON,
    BenchmarkCase,
    check_resubmission_count,
    check_verdict,
    create_input_directory,  # noqa: F401
)
from harness.cluster import Cluster

# Each is a script, its request, and text that the explanation must contain.
REFUSED_SCRIPTS = {
    "r_distances": ("Rscript -e 'hclust(dist(1:20000))'", "pvmem=700mb", "R "),
    "r_batch": ("echo 'diag(12000)' >a.R; R CMD BATCH a.R", "pvmem=600mb", "R "),
    "r_wraps_error": (
        "Rscript -e 'tryCatch(rnorm(1e8), error = function(e) stop(\"step 2 failed\"))'",
        "pvmem=600mb",
        "R ",
    ),
    "r_then_missing_output": (
        "Rscript -e 'saveRDS(raw(9e8), \"a\")' 2>/dev/null; Rscript -e 'readRDS(\"a\")'",
        "pvmem=600mb",
        "R ",
    ),
    "r_pmem": ("Rscript -e 'character(6e7)'", "pmem=300mb", "pmem"),
    "python_dict": (f"{PYTHON} 'x = {{i: i for i in range(10**7)}}'", "pvmem=80mb", "python"),
    "python_file_mapping": (
        f"truncate -s 2G f; {PYTHON} 'import mmap, os; mmap.mmap(os.open(\"f\", 2), 0)'",
        "pvmem=500mb",
        "2.0 GiB",
    ),
    "python_wraps_error": (
        f"{PYTHON} 'try: bytes(2**30)\nexcept MemoryError: raise ValueError(\"step 2\")'",
        "pvmem=500mb",
        "python",
    ),
    "python_executor": (
        f"{PYTHON} 'from concurrent.futures import *\n"
        "ThreadPoolExecutor(1).submit(bytes, 2**30).result()'",
        "pvmem=500mb",
        "python",
    ),
    "python_lzma": (f"{PYTHON} 'import lzma; lzma.compress(b\"a\", preset=9)'", "vmem=300mb", ""),
    "numpy_import": (f"{PYTHON} 'import numpy'", "pvmem=30mb", "python"),
    "java_serial": (f"{JAVA} -XX:+UseSerialGC -Xmx3g Grow heap 1", "pvmem=2500mb", "java"),
    "java_initial_heap": (f"{JAVA} -Xms900m -Xmx1g Grow heap 1", "pmem=500mb", "java"),
    "javac": ("javac -d . $D/Grow.java", "pvmem=900mb", "java"),
    "octave_kron": (f"{OCTAVE} 'kron(rand(120), rand(120));'", "pvmem=1gb", "octave"),
    "octave_cell": (f"{OCTAVE} 'c = cell(12000);'", "mem=600mb", "octave"),
    "samtools_name_sort": ("samtools sort -n -@2 $D/reads.sam -o o.bam", "pvmem=1gb", "samtools"),
    "bwa_index_is": ("bwa index -a is -p ref $D/ref.fa", "pvmem=10mb", "bwa"),
    "mpi_python": (f"{MPIRUN} {PYTHON} 'bytes(2**30)'", "pvmem=700mb", "python"),
    "go_data_limit": ("$D/grow 12", "mem=400mb", "grow"),
    "go_tool": ("gofmt $D/grow.go", "pvmem=200mb", "gofmt"),
    "node_typed_array": ("node -e 'new Float64Array(4e8)'", "pvmem=2500mb", ""),
    "node_wasm": ("node -e 'new WebAssembly.Memory({initial: 60000})'", "pvmem=3gb", ""),
    "xz": ("xz -9 -T1 <$D/numbers >out", "pvmem=200mb", "xz"),
}
FAILED_SCRIPTS = {
    "r_missing_package": ("Rscript -e 'library(nosuch)'", "pvmem=600mb", ""),
    "r_recursion": ("Rscript -e 'f <- function() f(); f()'", "pvmem=1gb", ""),
    "r_quit_status": ("Rscript -e 'x <- numeric(2e7); quit(status = 3)'", "pvmem=600mb", ""),
    "r_prints_words": ('Rscript -e \'message("out of memory"); log("a")\'', "pvmem=600mb", ""),
    "python_key_error": (f"{PYTHON} '{{}}[\"std::bad_alloc\"]'", "pvmem=200mb", ""),
    "python_abort": (f"{PYTHON} 'import os; os.abort()'", "pvmem=200mb", "SIGABRT"),
    "python_sigkill": (f"{PYTHON} 'import os; os.kill(os.getpid(), 9)'", "pvmem=200mb", ""),
    "python_full_disk": (f'{PYTHON} \'open("/dev/full", "wb", 0).write(b"a")\'', "mem=1gb", ""),
    "numpy_shapes": (f"{PYTHON} 'from numpy import *; ones(3) + ones(4)'", "pvmem=1gb", ""),
    "java_missing_class": (f"{JAVA} NoSuch", "pvmem=4gb", ""),
    "java_bad_number": (f"{JAVA} -Xmx128m Grow heap many", "pvmem=3gb", ""),
    "java_serial_heap": (f"{JAVA} -XX:+UseSerialGC -Xmx32m Grow heap 99", "pvmem=4gb", "-Xmx32m"),
    "octave_undefined": (f"{OCTAVE} 'nosuch(1)'", "pvmem=1gb", ""),
    "samtools_unindexed": ("samtools view $D/reads.sam c:1-9", "pvmem=200mb", ""),
    "bwa_missing_fasta": ("bwa index no.fa", "pvmem=100mb", ""),
    "mpi_rank_status": (f"{MPIRUN} {PYTHON} 'exit(4)'", "pvmem=700mb", ""),
    "go_missing_argument": ("$D/grow", "pvmem=1500mb", ""),
    "node_recursion": ("node -e 'function f() { f() } f()'", "pvmem=2gb", ""),
    "node_missing_module": ("node -e 'require(\"nosuch\")'", "pvmem=1500mb", ""),
    "xz_own_limit": ("xz -9 <$D/numbers | xz -d -M 1MiB", "pvmem=4gb", "own memory setting"),
}
# Each handles a refusal, and then fails at once for another reason.
RECOVERED_SCRIPTS = {
    "r_recovers_then_stops": "Rscript -e 'try(numeric(3e8), TRUE); stop(\"no such sample\")'",
    "python_recovers_then_fails": (
        f"{PYTHON} 'try: x = bytes(2**31)\nexcept MemoryError: x = bytes(9)\nx[10]'"
    ),
    "octave_recovers_then_fails": f"{OCTAVE} 'try, ones(20000); end; load nosuch'",
    "node_recovers_then_fails": "node -e 'try { Buffer.alloc(2e9) } catch {} undefined.x'",
}
CASES = {
    name: BenchmarkCase(script, resources, verdict, text)
    for verdict, scripts in (("limit_hit", REFUSED_SCRIPTS), ("failed_other", FAILED_SCRIPTS))
    for name, (script, resources, text) in scripts.items()
} | {
    name: BenchmarkCase(script, "pvmem=2gb", "failed_other", has_refusal_note=True)
    for name, script in RECOVERED_SCRIPTS.items()
}
RESIZED_COMMANDS = [
    "Rscript -e 'x <- diag(6000)'",
    f"{PYTHON} 'a = bytes(2**28); b = bytes(2**27)'",
    f"{OCTAVE} 'a = zeros(6000);'",
    "samtools sort -n -m 300M $D/reads.sam -o out.bam",
    "xz -9 -T1 <$D/numbers >out",
    "node -e 'new Float64Array(2e8)'",
    f"{JAVA} -XX:+UseSerialGC -Xmx1g Grow heap 5",
]


@pytest.mark.parametrize("name", CASES)
def test_verdict_matches_label(cluster: Cluster, input_directory: Path, name: str) -> None:
    check_verdict(cluster, input_directory, CASES[name])


def test_median_resubmission_count_from_half_required_memory(
    cluster: Cluster, input_directory: Path
) -> None:
    check_resubmission_count(cluster, input_directory, RESIZED_COMMANDS)
