blocks <- list()
for (i in 1:30) blocks[[i]] <- numeric(1e6)
cat("finished", length(blocks), "\n")
