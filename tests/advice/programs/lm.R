n <- 5e5
x <- matrix(runif(n * 10), n)
fit <- lm(drop(x %*% 1:10) ~ x)
cat("finished", round(coef(fit)[[11]]), "\n")
