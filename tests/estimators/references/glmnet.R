# Writes glmnet.json, with glmnet 5.0. Run it with Rscript from the root of the repository.
# The table is made without random numbers, so that test_glmnet.py can make the same one.
library(glmnet)

i <- 1:150
x <- outer(i, 1:6, function(i, j) sin(i^2 * j / 7 + j))
y <- as.numeric(x %*% c(1.5, -1, 0.6, 0, 0, 0) + qlogis((i * 0.6180339887) %% 1) > 0)
x <- sweep(x, 2, c(1, 1000, 0.001, 50, 1, 0.1), "*")
weights <- 1 + (i %/% 5) %% 3  # Each fold gets the same total weight.
lambda <- 10^seq(-0.5, -3, length.out = 21)

case <- function(alpha, factors) {
  options <- list(x, y, family = "binomial", alpha = alpha, weights = weights,
                  penalty.factor = factors, control = list(thresh = 1e-14))
  cv <- do.call(cv.glmnet, c(options, list(lambda = lambda, foldid = i %% 5 + 1)))
  list(alpha = alpha, factors = factors, zeroing = do.call(glmnet, options)$lambda[1],
       lambda = lambda, deviance = cv$cvm, std_err = cv$cvsd, nonzero = cv$nzero,
       min = c(cv$lambda.min, as.vector(coef(cv, "lambda.min"))),
       `1se` = c(cv$lambda.1se, as.vector(coef(cv, "lambda.1se"))))
}

# The factors have a mean of 1, to which glmnet would rescale any others.
cases <- list(case(1, rep(1, 6)), case(1, c(0, 1, 0.5, 2, 1.5, 1)), case(0.5, c(1, 2, 1, 0, 1, 1)))
field <- function(name, v) sprintf('  "%s": [%s]', name, toString(sprintf("%.9g", v)))
object <- function(one) paste0("{\n", paste(mapply(field, names(one), one), collapse = ",\n"), "\n}")
writeLines(paste0("[", toString(sapply(cases, object)), "]"), "tests/estimators/references/glmnet.json")
