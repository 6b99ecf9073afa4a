table <- as.matrix(read.csv("table.csv"))
wide <- do.call(cbind, lapply(1:25, function(i) table * i))
cat("finished", ncol(wide), "\n")
