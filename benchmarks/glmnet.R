# The peer of glmnet.py, which passes a folder with the table and reads the results from it.
suppressMessages(library(glmnet))
setwd(commandArgs(TRUE)[1])
rows <- read.csv("rows.csv", stringsAsFactors = TRUE)
if (file.exists("x.bin")) {
  dense <- matrix(readBin("x.bin", "double", file.size("x.bin") / 8), nrow(rows))
  features <- function() dense
} else {
  features <- function() sparse.model.matrix(y ~ . - fold, rows)[, -1]
}
strengths <- glmnet(features(), rows$y, "binomial", standardize = FALSE)$lambda
seconds <- system.time(
  fit <- cv.glmnet(
    features(), rows$y,
    family = "binomial", standardize = FALSE, lambda = strengths, foldid = rows$fold + 1
  )
)[["elapsed"]]
writeBin(c(seconds, fit$lambda.min, strengths), "path.bin")
writeBin(as.vector(coef(fit, "lambda.min"))[-1], "coef.bin")
