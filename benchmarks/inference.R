# The peer of inference.py, which passes the table's file, a formula and a number of rounds.
suppressMessages(library(car))
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE)
fit <- glm(as.formula(arguments[2]), binomial, rows, x = TRUE)
seconds <- function(call) median(replicate(as.integer(arguments[3]), {
  start <- Sys.time()
  suppressMessages(call())
  as.numeric(Sys.time() - start, units = "secs")
}))
cat(seconds(function() Anova(fit)), seconds(function() confint(fit)))
