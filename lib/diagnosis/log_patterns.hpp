// What programs and schedulers print when memory runs out.
#pragma once

#include <array>
#include <string_view>

#include "model/message_kind.hpp"

namespace pbsmem {

struct LogPattern {
  MessageKind kind;
  /// Found anywhere in a line. "{}" stands for a size, in bytes unless a unit follows; two are
  /// multiplied. "^" and "$" anchor it to the line's start and end. "~" anchors it to the start of
  /// a line that follows an indented one, as at the end of a Python traceback.
  std::string_view pattern;
};

/// Matches only in a line that names a file in /dev/shm.
constexpr std::string_view kNoSpaceError = "No space left on device";

/// If several patterns match a line, the first in the table is used.
inline constexpr auto kLogPatterns = std::to_array<LogPattern>({
    // Torque and OpenPBS.
    {MessageKind::killed_mem, "PBS: job killed: mem job total {}"},
    {MessageKind::killed_mem, "PBS: job killed: mem {}"},
    {MessageKind::killed_vmem, "PBS: job killed: vmem job total {}"},
    {MessageKind::killed_vmem, "PBS: job killed: vmem {}"},
    {MessageKind::killed_pvmem, "PBS: job killed: pvmem exceeded"},
    {MessageKind::killed_swap, "swap rate due to memory oversubscription"},
    {MessageKind::killed_time, "PBS: job killed: walltime"},
    {MessageKind::killed_time, "PBS: job killed: cput"},

    // Limits other than the request's.
    {MessageKind::stack, "C stack usage"},
    {MessageKind::stack, "C stack overflow"},
    {MessageKind::stack, "possible program stack overflow"},
    {MessageKind::stack, "has overflowed its stack"},
    {MessageKind::locked_memory, "mlock("},
    {MessageKind::locked_memory, "mlock:"},
    {MessageKind::locked_memory, "mlock failed"},
    {MessageKind::locked_memory, "mlockall"},
    {MessageKind::locked_memory, "to mlock"},
    {MessageKind::locked_memory, "ibv_reg_mr"},
    {MessageKind::locked_memory, "ibv_create_cq"},
    {MessageKind::locked_memory, "RLIMIT_MEMLOCK"},
    {MessageKind::locked_memory, "locked memory limit"},
    {MessageKind::processes, "fork: retry: "},
    {MessageKind::processes, "fork: Resource temporarily unavailable"},
    {MessageKind::processes, "Cannot fork"},
    {MessageKind::shm, "insufficient shared memory"},
    {MessageKind::shm, "out of shared memory. Please"},

    // bash, Open MPI, pbsdsh and Intel Fortran.
    {MessageKind::fortran_segfault, "severe (174): SIGSEGV"},
    {MessageKind::crashed, "Segmentation fault  "},
    {MessageKind::crashed, "exited on signal 11 "},
    {MessageKind::task_failed, "pbsdsh(): task "},
    {MessageKind::task_failed, "pbsdsh: task "},

    // Limits that no request changes.
    {MessageKind::java_heap, "OutOfMemoryError: Java heap space"},
    {MessageKind::java_heap, "GC overhead limit exceeded"},
    {MessageKind::matlab_array, "array exceeds maximum array size preference"},
    {MessageKind::r_vector_heap, "reached, see mem.maxVSize()"},
    {MessageKind::r_vector_heap, "vector memory exhausted"},
    {MessageKind::node_heap, "JavaScript heap out of memory"},
    {MessageKind::blas_buffers, "you tried to allocate too many memory regions"},
    {MessageKind::gpu, "CUDA out of memory"},
    {MessageKind::gpu, "CUDA error: out of memory"},
    {MessageKind::gpu, "CUDA_ERROR_OUT_OF_MEMORY"},
    {MessageKind::gpu, "cudaErrorMemoryAllocation"},
    {MessageKind::gpu, "cupy.cuda.memory.OutOfMemoryError"},
    {MessageKind::gpu, "HIP out of memory"},
    {MessageKind::gpu, "by allocator GPU_"},
    {MessageKind::gpu, "Allocator (GPU_"},
    {MessageKind::program_limit, "with at least --limitBAMsortRAM"},
    {MessageKind::program_limit, "specify --limitGenomeGenerateRAM"},
    {MessageKind::program_limit, "bytes of direct buffer memory"},
    {MessageKind::program_limit, "MA_push_get: failed"},
    {MessageKind::program_limit, "MA_alloc_get: failed"},
    {MessageKind::program_limit, "not enough space to allocate block"},
    {MessageKind::program_limit, "Frame requires too much memory"},
    {MessageKind::program_limit, "Memory usage limit reached"},

    // R, and its translations.
    {MessageKind::refused, "cannot allocate vector of size {}"},
    {MessageKind::refused, "kann Vektor der Größe {}"},
    {MessageKind::refused, "impossible d'allouer un vecteur de taille {}"},
    {MessageKind::refused, "no se puede ubicar un vector de tamaño {}"},
    {MessageKind::refused, "allocare un vettore di dimensione {}"},
    {MessageKind::refused, "possível alocar vetor de tamanho {}"},
    {MessageKind::refused, "przydzielić wektora o rozmiarze {}"},
    {MessageKind::refused, "negalima paskirti vektoriaus, kurio dydis {}"},
    {MessageKind::refused, "kan ikkje reservera vektor av storleik {}"},
    {MessageKind::refused, "не могу разместить вектор размером {}"},
    {MessageKind::refused, "サイズ {}のベクトルを割り当て"},
    {MessageKind::refused, "크기가 {}인 벡터를 할당할 수 없"},
    {MessageKind::refused, "无法分配大小为{}"},
    {MessageKind::refused, "無法配置大小為 {}"},
    {MessageKind::refused, "boyutunda vektör ayrılamıyor"},
    {MessageKind::refused, "cannot allocate memory block of size {}"},
    {MessageKind::refused, "could not allocate memory ({}of {}bytes)"},
    {MessageKind::refused, "could not allocate memory ({})"},
    {MessageKind::refused, "memory exhausted"},
    {MessageKind::aborted, "couldn't allocate memory for"},
    {MessageKind::refused, "internal error -4 in R_decompress1"},  // zlib's Z_MEM_ERROR
    {MessageKind::refused, "Speicher erschöpft (Limit"},
    {MessageKind::refused, "mémoire épuisée (limite"},
    {MessageKind::refused, "la memoria está agotada (se"},
    {MessageKind::library, "in options(\"defaultPackages\") was not found"},
    {MessageKind::worker, "encountered error in user code"},
    {MessageKind::worker, "encountered errors in user code"},
    {MessageKind::worker, "Fehler im Benutzerkode"},
    {MessageKind::worker, "Fehler in Benutzerkode"},
    {MessageKind::worker, "erreur dans le code utilisateur"},
    {MessageKind::worker, "erreurs dans le code utilisateur"},
    {MessageKind::worker, "function calls resulted in an error"},
    {MessageKind::worker, "did not deliver a result"},
    {MessageKind::worker, "did not deliver results"},

    // Java, Go and Node.js.
    {MessageKind::reservation, "Could not reserve enough space for {}object heap"},
    {MessageKind::reservation, "Could not reserve enough space for code cache ({})"},
    {MessageKind::reservation, "Could not reserve enough space for"},
    {MessageKind::reservation, "Could not allocate compressed class space: {}"},
    {MessageKind::reservation, "Could not allocate metaspace: {}"},
    {MessageKind::reservation, "failed to reserve page summary memory"},
    {MessageKind::reservation, "Failed to reserve virtual memory"},
    {MessageKind::refused, "Array buffer allocation failed"},
    {MessageKind::aborted, "Native memory allocation (mmap) failed to map {}"},
    {MessageKind::aborted, "Native memory allocation (malloc) failed to allocate {}"},
    {MessageKind::aborted, "insufficient memory for the Java Runtime Environment"},
    {MessageKind::aborted, "out of memory: cannot allocate {}-byte block"},
    {MessageKind::aborted, "fatal error: out of memory"},
    {MessageKind::aborted, "fatal error: runtime: out of memory"},

    // Threads and libraries.
    {MessageKind::thread, "can't start new thread"},
    {MessageKind::thread, "Thread creation failed"},
    {MessageKind::thread, "unable to create native thread"},
    {MessageKind::thread, "unable to create new native thread"},
    {MessageKind::thread, "pthread_create failed"},
    {MessageKind::thread, "pthread_create: Resource temporarily unavailable"},
    {MessageKind::thread, "what():  Resource temporarily unavailable"},
    {MessageKind::library, "failed to map segment from shared object"},
    {MessageKind::aborted, "cannot map zero-fill pages"},
    {MessageKind::aborted, "cannot allocate memory for thread-local data"},
    {MessageKind::aborted, "cannot allocate TLS data structures"},

    // Python.
    {MessageKind::refused, "Unable to allocate {}for an array"},
    {MessageKind::refused, "you tried to allocate {}bytes"},
    {MessageKind::refused, "ailed to allocate {}bytes"},
    {MessageKind::aborted, "~MemoryError$"},
    {MessageKind::refused, "^MemoryError: "},
    {MessageKind::refused, "MemoryError$"},

    // C++, OpenMP, OpenBLAS, Fortran and Rust.
    {MessageKind::aborted, "after throwing an instance of 'std::bad_alloc'"},
    {MessageKind::refused, "std::bad_alloc"},
    {MessageKind::aborted, "Out of memory allocating {}"},
    {MessageKind::aborted, "Memory allocation still failed after"},
    {MessageKind::aborted, "Error allocating {}bytes"},
    {MessageKind::aborted, "Error reallocating to {}bytes"},
    {MessageKind::aborted, "Allocation would exceed memory limit"},
    {MessageKind::refused, "Memory allocation failed"},
    {MessageKind::aborted, "severe (41): insufficient virtual memory"},
    {MessageKind::aborted, "memory allocation of {}bytes failed"},

    // MATLAB, Julia, Perl, bash, and ENOMEM from any program.
    {MessageKind::refused, "^Out of memory."},
    {MessageKind::refused, "^Out of Memory."},
    {MessageKind::refused, "OutOfMemoryError()"},
    {MessageKind::aborted, "Out of memory!"},
    {MessageKind::aborted, "Out of memory during"},
    {MessageKind::aborted, "Out of memory in perl"},
    {MessageKind::aborted, "cannot allocate {}bytes"},
    {MessageKind::refused, "Cannot allocate memory"},
    {MessageKind::refused, "Nicht genügend Hauptspeicher verfügbar"},
    {MessageKind::refused, "Ne peut allouer de la mémoire"},
    {MessageKind::refused, "No se pudo asignar memoria"},

    // Any other program. Some lack their first letter, which may be a capital.
    {MessageKind::hint, "out of memory"},
    {MessageKind::hint, "Out of memory$"},
    {MessageKind::hint, "Out of memory ("},
    {MessageKind::hint, "Out of memory. "},
    {MessageKind::hint, "Out of memory Error"},
    {MessageKind::hint, "Out of Memory"},
    {MessageKind::hint, "OOM when allocating"},
    {MessageKind::hint, "ot enough memory"},
    {MessageKind::hint, "nsufficient memory"},
    {MessageKind::hint, "ailed to allocate"},
    {MessageKind::hint, "llocation failed"},
    {MessageKind::hint, "alloc failed"},
    {MessageKind::hint, "ould not allocate"},
    {MessageKind::hint, "nable to allocate memory"},
    {MessageKind::hint, "cannot allocate memory$"},
    {MessageKind::hint, "PETSC ERROR: Memory requested {}"},

    // Last, so that it hides no other pattern in a line about a disk.
    {MessageKind::shm, kNoSpaceError},
});

}  // namespace pbsmem
