// The sampler: one for each node, started by the first prologue. It measures every job there.
#include "sampler/supervisor.hpp"

int main(int argc, char** argv) { return pbsmem::run_sampler(argc, argv, {}); }
