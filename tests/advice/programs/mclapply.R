shared <- numeric(2e6)
sums <- parallel::mclapply(1:2, function(i) sum(rep(shared, 10) + i), mc.cores = 2)
if (all(vapply(sums, is.numeric, TRUE))) cat("finished\n")
