# Times MASS::polr with its Hessian on the rows in a CSV file. benchmarks/ordinal.py runs this.
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[1])
rows$y <- factor(rows$y)
library(MASS)
seconds <- sapply(seq_len(as.integer(arguments[2])), function(round) {
  start <- Sys.time()
  fit <<- polr(y ~ ., rows, Hess = TRUE)
  as.numeric(Sys.time() - start, units = "secs")
})
cat(format(c(median(seconds), coef(fit)), digits = 15))
